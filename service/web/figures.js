// The figures that a scorecard and a backtest share: forecast quality with error bars, and trading results.

import { make, table } from "./dom.js";
import * as format from "./format.js";

// Each measure's label, and the value that it is held against.
const MEASURES = {
  skill: ["Skill over running volatility", 0],
  hit_rate: ["Direction called", 0.5],
  coverage_50: ["Inside the 50% interval", 0.5],
  coverage_80: ["Inside the 80% interval", 0.8],
  coverage_90: ["Inside the 90% interval", 0.9],
  coverage_98: ["Inside the 98% interval", 0.98],
};

export const verdict = (result) => make(`p.callout.verdict.${result.edge_found ? "good" : ""}`, result.verdict);

export function scope({ forecasts, first, last }) {
  return format.counted(forecasts, "forecast") + (first ? `, ${first.slice(0, 10)} to ${last.slice(0, 10)}` : "");
}

export function figures({ horizons, trading }) {
  return make("div.figures", quality(horizons), results(trading));
}

export const HOW_TO_READ =
  "Error bars span 95%. The tick marks no skill, a coin toss, or what the interval promises. A grey one cannot be " +
  "told from its tick, and about one in twenty is coloured by chance. Skill is mostly in the size of moves, and earns " +
  "nothing by itself.";

/** A figure with no interval is withheld: "100% called" from three forecasts would only mislead. */
export function estimate(figure) {
  if (!figure || figure.low === null) return make("span.quiet", "too few");
  const spread = Math.max(figure.value - figure.low, figure.high - figure.value);
  return make("span", format.percent(figure.value), make("span.quiet", ` ± ${format.number(100 * spread, 1)}`));
}

function quality(horizons) {
  const rows = Object.entries(MEASURES).map(([name, [label, mark]]) => {
    const all = horizons.map((horizon) => horizon[name]);
    const ends = all.flatMap((figure) => [figure?.low ?? mark, figure?.high ?? mark]);
    const reach = Math.max(0.02, ...ends.map((end) => Math.abs(end - mark)));
    const cell = (figure) => make("span.estimate", estimate(figure), errorBar(figure, mark, reach, name));
    return [label, ...all.map(cell)];
  });
  const scored = ["Forecasts scored", ...horizons.map((horizon) => format.number(horizon.scored))];
  return table(["Forecasts", ...horizons.map(({ bars }) => format.counted(bars, "bar"))], [...rows, scored]);
}

/** Drawn about `mark`, with `reach` to each side. */
function errorBar(figure, mark, reach, name) {
  if (!figure || figure.low === null) return null;
  const place = (value) => 50 + (50 * (value - mark)) / reach;
  const isClear = figure.low > mark || figure.high < mark;
  const tone = figure.low > mark && !name.startsWith("coverage") ? "good" : "warn";
  return make(
    `span.error-bar.${isClear ? tone : ""}`,
    { title: `${format.percent(figure.low)} to ${format.percent(figure.high)}, against ${format.percent(mark, 0)}` },
    make("i.band", { style: { left: `${place(figure.low)}%`, right: `${100 - place(figure.high)}%` } }),
    make("i.dot", { style: { left: `${place(figure.value)}%` } }),
  );
}

function results(trading) {
  const both = (label, spell) => [label, spell(trading), spell(trading.buy_and_hold)];
  const own = (label, text) => [label, text, ""];
  const { trades, win_rate, across_jumps } = trading;
  return table(
    ["On paper, after costs", "Signal", "Buy and hold"],
    [
      both("Net return", (each) => format.change(each.net_return)),
      both("Sharpe ratio", (each) => format.number(each.sharpe, 2)),
      both("Largest drawdown", (each) => format.percent(each.max_drawdown, 2)),
      ["Exposure", format.percent(trading.exposure, 0), "100%"],
      own("Trades", format.number(trades) + (trades ? `, ${format.percent(win_rate, 0)} won` : "")),
      own("Profit factor", format.number(trading.profit_factor, 2)),
      own("Break-even cost, bps", format.number(trading.break_even_cost_bps, 1)),
      ...(across_jumps.trades ? [own("Left out, across jumps", format.counted(across_jumps.trades, "trade"))] : []),
    ],
  );
}
