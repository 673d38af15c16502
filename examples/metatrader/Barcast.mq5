// Sends this chart's history and then each closed bar to a barcast server, and draws the signal.
// It trades only when AllowTrading is on, or in the Strategy Tester, where it reads the CSV of `barcast forecast`.
//
// The trade rule is the backtest's: at most one position; enter at the next open; leave at the stop, the target,
// an opposite signal, or after Horizon bars. docs/integrations.md has the set-up.
#property description "Forecasts and signals from a barcast server"
#property version "1.00"

#include <Trade\Trade.mqh>

input string Server = "http://127.0.0.1:8000";  // Server (allow it in Tools > Options > Expert Advisors)
input string ApiKey = "";                       // Key, if the server has one (a feed key is enough)
input string BrokerZone = "America/New_York+7"; // The broker's clock
input int HistoryBars = 10000;                  // Bars of history to send
input double CostBps = 2.0;                     // Round-trip cost, in basis points
input int Horizon = 4;                          // Bars to hold: 1, 4 or 16
input bool LongOnly = false;                    // Sell only closes
input bool AllowTrading = false;                // Place real orders
input double Capital = 0;                       // Capital for this chart (0: the account's equity)
input int EntrySeconds = 60;                    // Latest entry after a bar's first tick
input long Magic = 20240118;                    // Marks this advisor's positions
input string TesterFile = "barcast.csv";        // Strategy Tester: forecasts, in Common\Files

// The tests fill in these same templates and send the result to a real server.
#define PATH_FORMAT "/v1/streams/%s/%s/bars?format=csv&timezone=%s&cost_bps=%.2f&horizon=%d&long_only=%s"
#define HEADERS_FORMAT "Content-Type: application/json\r\nX-API-Key: %s\r\n"
#define BAR_FORMAT "{\"time\":\"%s\",\"open\":%s,\"high\":%s,\"low\":%s,\"close\":%s,\"volume\":%I64d,\"closed\":true}"

#define TIMEOUT_MS 20000
#define RETRY_SECONDS 5
#define DRAWING "barcast "

struct Forecast
{
   string time;
   double close;
   bool ready;
   int side; // 1 buy, -1 sell, 0 hold
   double edge, stop, target, size, low, high;
};

CTrade trade;
Forecast forecast;
bool haveForecast = false; // for the bar before currentBar
bool mayEnter = false;
datetime currentBar = 0, firstTick = 0, lastSent = 0, nextRequest = 0, nextOrder = 0;
string testerRows[];
int testerRow = 1;

int OnInit()
{
   if(_Period == PERIOD_MN1 || (Horizon != 1 && Horizon != 4 && Horizon != 16))
   {
      Alert("barcast: use a weekly chart or a shorter one, and a Horizon of 1, 4 or 16.");
      return INIT_PARAMETERS_INCORRECT;
   }
   // Globals outlive a change of the chart's symbol, period or inputs.
   currentBar = 0;
   lastSent = 0;
   haveForecast = false;
   mayEnter = false;
   trade.SetExpertMagicNumber((ulong)Magic);
   trade.SetTypeFillingBySymbol(_Symbol);
   if(InTester())
      return LoadTesterFile() ? INIT_SUCCEEDED : INIT_FAILED;
   EventSetTimer(1); // retries need no tick
   return INIT_SUCCEEDED;
}

void OnDeinit(const int reason)
{
   EventKillTimer();
   if(!InTester())
      ObjectsDeleteAll(0, DRAWING);
   Comment("");
}

void OnTick() { Update(); }
void OnTimer() { Update(); }
bool InTester() { return MQLInfoInteger(MQL_TESTER) != 0; }

void Update()
{
   datetime bar = iTime(_Symbol, _Period, 0);
   if(bar == 0)
      return; // the chart's history is still loading
   if(bar != currentBar)
   {
      mayEnter = currentBar != 0 && (InTester() || SawItOpen(bar));
      currentBar = bar;
      firstTick = TimeLocal();
      haveForecast = false;
      nextRequest = 0;
      nextOrder = 0;
   }
   Manage(); // first, so that a position ends on time even when the server is down
   if(haveForecast || TimeLocal() < nextRequest)
      return;
   haveForecast = InTester() ? ReadForecast() : RequestForecast();
   nextRequest = TimeLocal() + (InTester() ? PeriodSeconds() : RETRY_SECONDS);
   if(haveForecast)
   {
      Draw();
      Manage();
   }
}

// False when the terminal was offline as the bar began. A daily bar's first tick may come hours after its time.
bool SawItOpen(datetime bar)
{
   datetime minutes[];
   return CopyTime(_Symbol, PERIOD_M1, bar, TimeCurrent(), minutes) > 0 && TimeCurrent() - minutes[0] < 60 + EntrySeconds;
}

// --- Forecasts ---

bool RequestForecast()
{
   // Position 0 is the unfinished bar. The last bar sent goes again, followed by any that were missed.
   int count = lastSent == 0 ? HistoryBars : MathMax(iBarShift(_Symbol, _Period, lastSent), 1);
   MqlRates rates[];
   count = CopyRates(_Symbol, _Period, 1, count, rates);
   if(count < 1)
      return false;

   string json = "[";
   for(int i = 0; i < count; i++)
   {
      if(i > 0)
         StringAdd(json, ",");
      StringAdd(json, StringFormat(BAR_FORMAT, TimeToString(rates[i].time, TIME_DATE | TIME_SECONDS),
                                   Price(rates[i].open), Price(rates[i].high), Price(rates[i].low),
                                   Price(rates[i].close), rates[i].tick_volume));
   }
   StringAdd(json, "]");

   string rows[];
   if(StringSplit(Post(json), '\n', rows) < 2 || !Parse(rows[0], rows[1]))
      return false;
   lastSent = forecast.ready ? rates[count - 1].time : (datetime)0; // a server that has lost the stream gets it all again
   if(Price(forecast.close) != Price(rates[count - 1].close))
      return Fail("the server's newest bar is not this chart's. Is another source feeding the same stream?");
   long ahead = (long)rates[count - 1].time - (long)ToTime(forecast.time);
   if(MathAbs(ahead - ((long)TimeTradeServer() - (long)TimeGMT())) > 900)
      Print("barcast: BrokerZone does not match the broker's clock, unless the clocks have just changed.");
   return true;
}

// The reply's text, or nothing.
string Post(string json)
{
   string timeframe = StringSubstr(EnumToString(_Period), StringLen("PERIOD_"));
   string url = Server + StringFormat(PATH_FORMAT, Escaped(_Symbol), timeframe, Escaped(BrokerZone), CostBps, Horizon,
                                      LongOnly ? "true" : "false");
   char body[], reply[];
   string headers;
   StringToCharArray(json, body, 0, WHOLE_ARRAY, CP_UTF8); // it ends in a NUL, which the server allows
   int status = WebRequest("POST", url, StringFormat(HEADERS_FORMAT, ApiKey), TIMEOUT_MS, body, reply, headers);
   if(status == 200)
      return CharArrayToString(reply, 0, WHOLE_ARRAY, CP_UTF8);
   if(status == -1)
      Fail("no reply. Is the server running, and its address allowed in Tools > Options > Expert Advisors?");
   else
      Fail(StringFormat("HTTP %d. %s", status, ErrorHeader(headers)));
   return "";
}

// MetaTrader may drop an error's body, so the server repeats its message in X-Error.
string ErrorHeader(string headers)
{
   string lower = headers;
   StringToLower(lower);
   int start = StringFind(lower, "x-error:");
   if(start < 0)
      return "";
   start += StringLen("x-error:");
   return StringSubstr(headers, start, StringFind(headers + "\r", "\r", start) - start);
}

bool LoadTesterFile()
{
   uchar bytes[];
   if(FileLoad(TesterFile, bytes, FILE_COMMON) < 1)
      return Fail(TesterFile + " is not in the terminal's Common\\Files folder.");
   if(StringSplit(CharArrayToString(bytes), '\n', testerRows) < 2 || !Parse(testerRows[0], testerRows[1]))
      return Fail(TesterFile + " was not written by barcast forecast.");
   if(StringFind(forecast.time, "Z") >= 0)
      return Fail(TesterFile + " is in UTC. Write it with --local-times and the broker's --timezone.");
   return true;
}

bool ReadForecast()
{
   datetime closed = iTime(_Symbol, _Period, 1);
   while(testerRow < ArraySize(testerRows) && ToTime(testerRows[testerRow]) < closed)
      testerRow++;
   if(testerRow == ArraySize(testerRows) || ToTime(testerRows[testerRow]) != closed)
      return false;
   if(!Parse(testerRows[0], testerRows[testerRow]))
      return false;
   return Price(forecast.close) == Price(iClose(_Symbol, _Period, 1)) ||
          Fail(TesterFile + " has other prices at " + TimeToString(closed) + ". Make it from this symbol's own bars.");
}

bool Parse(string header, string row)
{
   string names[], cells[];
   if(StringSplit(header, ',', names) != StringSplit(row, ',', cells) || Cell(names, cells, "action") == "")
      return false;
   string action = Cell(names, cells, "action"), horizon = "h" + IntegerToString(Horizon);
   forecast.time = Cell(names, cells, "time");
   forecast.close = StringToDouble(Cell(names, cells, "close"));
   forecast.ready = Cell(names, cells, "ready") == "true";
   forecast.side = action == "buy" ? 1 : action == "sell" ? -1 : 0;
   forecast.edge = StringToDouble(Cell(names, cells, "edge_bps"));
   forecast.stop = StringToDouble(Cell(names, cells, "stop_loss"));
   forecast.target = StringToDouble(Cell(names, cells, "take_profit"));
   forecast.size = StringToDouble(Cell(names, cells, "size"));
   forecast.low = forecast.close * MathExp(StringToDouble(Cell(names, cells, horizon + "_q05")));
   forecast.high = forecast.close * MathExp(StringToDouble(Cell(names, cells, horizon + "_q95")));
   return true;
}

string Cell(const string &names[], const string &cells[], string name)
{
   for(int i = 0; i < ArraySize(names); i++)
      if(names[i] == name)
         return cells[i];
   return "";
}

// --- Trading ---

void Manage()
{
   if(!(AllowTrading || InTester()) || TimeLocal() < nextOrder)
      return;
   ulong ticket = OwnPosition();
   if(ticket != 0)
   {
      int side = PositionGetInteger(POSITION_TYPE) == POSITION_TYPE_BUY ? 1 : -1;
      int held = iBarShift(_Symbol, _Period, (datetime)PositionGetInteger(POSITION_TIME));
      if(held < Horizon && !(haveForecast && forecast.side == -side))
      {
         if(haveForecast)
            mayEnter = false; // a signal that finds the position open is not kept for later
         return;
      }
      if(!Done(trade.PositionClose(ticket)) || OwnPosition() != 0)
      {
         nextOrder = TimeLocal() + RETRY_SECONDS;
         return;
      }
   }
   if(haveForecast && mayEnter)
   {
      mayEnter = false; // one try: an order whose fate is unknown must not be sent twice
      if(forecast.size > 0 && TimeLocal() - firstTick <= EntrySeconds)
         Enter();
   }
}

// The ticket of this advisor's position, which is left selected, or 0.
ulong OwnPosition()
{
   for(int i = PositionsTotal() - 1; i >= 0; i--)
   {
      ulong ticket = PositionGetTicket(i);
      if(PositionGetString(POSITION_SYMBOL) == _Symbol && PositionGetInteger(POSITION_MAGIC) == Magic)
         return ticket;
   }
   return 0;
}

void Enter()
{
   bool hedging = AccountInfoInteger(ACCOUNT_MARGIN_MODE) == ACCOUNT_MARGIN_MODE_RETAIL_HEDGING;
   if((!hedging && PositionSelect(_Symbol)) || (LongOnly && forecast.side < 0))
      return; // on a netting account an order would change someone else's position
   double price = SymbolInfoDouble(_Symbol, forecast.side > 0 ? SYMBOL_ASK : SYMBOL_BID);
   double tick = SymbolInfoDouble(_Symbol, SYMBOL_TRADE_TICK_SIZE), step = SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_STEP);
   double tickValue = SymbolInfoDouble(_Symbol, SYMBOL_TRADE_TICK_VALUE);
   if(tick <= 0 || step <= 0 || tickValue <= 0 || (price - forecast.stop) * (forecast.target - price) <= 0)
      return; // the price has already passed the stop or the target

   double capital = Capital > 0 ? Capital : AccountInfoDouble(ACCOUNT_EQUITY), lotValue = price / tick * tickValue;
   double lots = NormalizeDouble(MathFloor(forecast.size * capital / lotValue / step) * step, 8);
   lots = MathMin(lots, SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_MAX));
   if(lots < SymbolInfoDouble(_Symbol, SYMBOL_VOLUME_MIN))
   {
      Print("barcast: this signal's share of the capital is under the smallest lot.");
      return;
   }
   double stop = NormalizeDouble(MathRound(forecast.stop / tick) * tick, _Digits);
   double target = NormalizeDouble(MathRound(forecast.target / tick) * tick, _Digits);
   ENUM_ORDER_TYPE type = forecast.side > 0 ? ORDER_TYPE_BUY : ORDER_TYPE_SELL;
   Done(trade.PositionOpen(_Symbol, type, lots, price, stop, target, "barcast"));
}

bool Done(bool sent)
{
   uint code = trade.ResultRetcode();
   return (sent && (code == TRADE_RETCODE_DONE || code == TRADE_RETCODE_PLACED)) ||
          Fail("the order failed: " + trade.ResultRetcodeDescription());
}

// --- The chart, and text ---

void Draw()
{
   datetime closed = iTime(_Symbol, _Period, 1), end = currentBar + Horizon * PeriodSeconds();
   if(forecast.side != 0)
      ObjectCreate(0, DRAWING + TimeToString(closed), forecast.side > 0 ? OBJ_ARROW_BUY : OBJ_ARROW_SELL, 0, closed,
                   forecast.close);
   ObjectDelete(0, DRAWING + "range");
   ObjectCreate(0, DRAWING + "range", OBJ_TRIANGLE, 0, currentBar, forecast.close, end, forecast.low, end, forecast.high);
   ObjectSetInteger(0, DRAWING + "range", OBJPROP_COLOR, clrDodgerBlue);
   string action = !forecast.ready ? "warming up" : forecast.side > 0 ? "buy" : forecast.side < 0 ? "sell" : "hold";
   Comment(StringFormat("barcast: %s, edge %.1f bps. In %d bars, 90%% between %s and %s. Trading is %s.", action,
                        forecast.edge, Horizon, Price(forecast.low), Price(forecast.high),
                        AllowTrading || InTester() ? "on" : "off"));
   ChartRedraw();
}

bool Fail(string reason)
{
   Print("barcast: ", reason);
   Comment("barcast: ", reason);
   return false;
}

string Price(double price) { return DoubleToString(price, _Digits); }

// The time that `text` begins with: 2024-01-18T10:00:00Z or 2024-01-18 10:00:00.
datetime ToTime(string text)
{
   string date = StringSubstr(text, 0, 10);
   StringReplace(date, "-", ".");
   return StringToTime(date + " " + StringSubstr(text, 11, 8));
}

string Escaped(string text)
{
   uchar bytes[];
   string escaped = "";
   int count = StringToCharArray(text, bytes, 0, WHOLE_ARRAY, CP_UTF8) - 1;
   for(int i = 0; i < count; i++)
   {
      uchar code = bytes[i];
      bool plain = (code >= '0' && code <= '9') || (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z');
      escaped += plain ? CharToString(code) : StringFormat("%%%02X", code);
   }
   return escaped;
}
