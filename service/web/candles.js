// Candles, the forecast's fan and what was issued before. Bars are placed by number, so closed hours leave no gaps.

import { byId, make, show } from "./dom.js";
import * as format from "./format.js";
import { colour, plot } from "./plot.js";

const FAN = [
  { low: "q01", high: "q99", opacity: 0.1 },
  { low: "q05", high: "q95", opacity: 0.16 },
  { low: "q25", high: "q75", opacity: 0.26 },
];
const AHEAD = 18; // bars of room for the fan
const LABEL_PIXELS = 130;
const element = byId("candles");
let view = null; // the stream, its bars, and the forecast issued at each
let width = innerWidth < 700 ? 40 : 80; // how many bars are shown
let back = 0; // how far the user has dragged from the newest

export const priceAt = (forecast, horizon, quantile) => forecast.close * Math.exp(horizon.returns[quantile]);

export function drawCandles({ stream, bars, issued, decimals }, isAnother) {
  const byTime = new Map(issued.map((forecast) => [forecast.time, forecast]));
  const origin = bars.findLastIndex((bar) => bar.time === stream.forecast?.time);
  view = { stream, bars, decimals, origin, issued: bars.map((bar) => byTime.get(bar.time)) };
  if (isAnother) back = 0;
  draw();
}

function draw() {
  for (const button of byId("zoom").children) button.ariaPressed = String(Number(button.value) === width);
  readOut();
  plot(element, figure, { hover: ({ points }) => readOut(points[0].x), unhover: () => readOut(), relayout: dragged });
}

function rightEdge() {
  return view.bars.length - 1 + AHEAD - back;
}

function dragged(changes) {
  if (!("xaxis.range[1]" in changes)) return;
  back = Math.max(0, Math.min(back + rightEdge() - changes["xaxis.range[1]"], view.bars.length - width));
  draw();
}

function figure() {
  const right = rightEdge();
  const left = Math.max(right - AHEAD - width, -1);
  const prices = [pastIntervals(), ...fan(), candles()];
  const [low, high] = priceRange(prices, left, right);
  const crosshair = { showspikes: true, spikemode: "across", spikethickness: 1, spikedash: "dot" };
  return {
    data: [...prices, ...markers(0.03 * (high - low))],
    layout: {
      showlegend: false,
      hovermode: "x",
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "pan", // a finger must still scroll the page
      xaxis: {
        ...ticks(left, right),
        ...crosshair,
        spikecolor: colour("quiet"),
        range: [left, right],
        fixedrange: false,
        rangeslider: { visible: false },
      },
      yaxis: { side: "right", range: [low, high], tickformat: ",.9~r" },
    },
  };
}

function candles() {
  const column = (name) => view.bars.map((bar) => bar[name]);
  const painted = (name) => ({ line: { color: colour(name), width: 1 }, fillcolor: colour(name) });
  return {
    type: "candlestick",
    name: "bars",
    x: [...view.bars.keys()],
    ...Object.fromEntries(["open", "high", "low", "close"].map((name) => [name, column(name)])),
    increasing: painted("up"),
    decreasing: painted("down"),
    hoverinfo: "none",
  };
}

function line(name, points, more) {
  const [x, y] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return { name, x, y, mode: "lines", hoverinfo: "skip", line: { width: 0 }, ...more };
}

/** Grey while the model is warming up or the forecast is old, so that it does not pass for a usable one. */
function fan() {
  const { forecast } = view.stream;
  if (view.origin < 0) return [];
  const tone = forecast.ready && !forecast.flags.includes("stale") ? "accent" : "quiet";
  const bands = FAN.map(({ low, high, opacity }) =>
    line(`${low}-${high}`, [...path(low), ...path(high).reverse()], {
      fill: "toself",
      fillcolor: colour(tone, opacity),
    }),
  );
  const knots = forecast.horizons.flatMap((horizon) =>
    ["q05", "q95"].map((quantile) => [view.origin + horizon.bars, priceAt(forecast, horizon, quantile)]),
  );
  return [
    ...bands,
    line("median", path("q50"), { line: { color: colour(tone), width: 1, dash: "dot" } }),
    line("horizons", knots, { mode: "markers", marker: { color: colour(tone), size: 4 } }),
  ];
}

/** One quantile's price at each bar ahead. Between the horizons it follows the square root of time. */
function path(quantile) {
  const { close, horizons } = view.stream.forecast;
  const points = [[view.origin, close]];
  let before = { bars: 0, value: 0 };
  for (const { bars, returns } of horizons) {
    for (let ahead = before.bars + 1; ahead <= bars; ahead++) {
      const share = (Math.sqrt(ahead) - Math.sqrt(before.bars)) / (Math.sqrt(bars) - Math.sqrt(before.bars));
      points.push([view.origin + ahead, close * Math.exp(before.value + share * (returns[quantile] - before.value))]);
    }
    before = { bars, value: returns[quantile] };
  }
  return points;
}

/** Behind each candle, the 90% interval for its close that was issued a bar before. */
function pastIntervals() {
  const boxes = view.issued.slice(0, -1).flatMap((forecast, index) => {
    if (!forecast) return [];
    const [low, high] = ["q05", "q95"].map((quantile) => priceAt(forecast, forecast.horizons[0], quantile));
    return [
      [index + 0.5, low],
      [index + 1.5, low],
      [index + 1.5, high],
      [index + 0.5, high],
      [null, null],
    ];
  });
  return line("issued", boxes, { fill: "toself", fillcolor: colour("quiet", 0.14) });
}

function markers(clearance) {
  const { bars, issued } = view;
  const of = (action, side, place) => {
    const points = bars.flatMap((bar, index) => (issued[index]?.signal.action === action ? [[index, place(bar)]] : []));
    return line(action, points, {
      mode: "markers",
      marker: { symbol: `triangle-${side}`, size: 9, color: colour(side) },
    });
  };
  return [of("buy", "up", (bar) => bar.low - clearance), of("sell", "down", (bar) => bar.high + clearance)];
}

function priceRange(data, left, right) {
  const prices = data.flatMap(({ x, y, low = y, high = y }) =>
    x.flatMap((place, index) => (place !== null && place >= left && place <= right ? [low[index], high[index]] : [])),
  );
  const [least, most] = [Math.min(...prices), Math.max(...prices)];
  const margin = 0.06 * (most - least || most);
  return [least - margin, most + margin];
}

/** Times under the bars, and counts under the fan: when the market will next be open is not known. */
function ticks(left, right) {
  const { bars, stream, origin } = view;
  const perLabel = Math.ceil(((right - left) * LABEL_PIXELS) / element.clientWidth);
  const fits = (index) =>
    index > left + perLabel / 3 && (bars.length - 1 - index) % perLabel === Math.floor(perLabel / 2);
  const cut = (time) => (/[dw]$/.test(stream.timeframe) ? time.slice(0, 10) : format.time(time).slice(5));
  const past = [...bars.keys()].filter(fits).map((index) => [index, cut(bars[index].time)]);
  const horizons = origin < 0 ? [] : stream.forecast.horizons.filter((horizon) => horizon.bars > perLabel / 5);
  const labels = [...past, ...horizons.map((horizon) => [origin + horizon.bars, `+${horizon.bars}`])];
  return { tickvals: labels.map(([place]) => place), ticktext: labels.map(([, text]) => text), tickangle: 0 };
}

function readOut(index = view.bars.length - 1) {
  show(byId("readout"), [view.bars[index], view.issued[index]?.signal.action], ([bar, action]) => {
    const quote = (name) =>
      make("span", `${name[0].toUpperCase()} `, make("b", format.number(bar[name], view.decimals)));
    return (
      bar && [
        make("span", `${format.time(bar.time)} UTC`),
        ["open", "high", "low", "close"].map(quote),
        !bar.closed && make("span", "unfinished"),
        action && make("span", "issued ", make("b", action)),
      ]
    );
  });
}

byId("zoom").addEventListener("click", ({ target }) => {
  [width, back] = [Number(target.value ?? width), 0];
  draw();
});
