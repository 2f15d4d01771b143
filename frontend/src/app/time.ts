const RELATIVE = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
] as const;

/** "3 hours ago", "in 7 days", or the date once it is more than a month away. */
export function relativeTime(time: string, now = Date.now()): string {
  const seconds = (Date.parse(time) - now) / 1000;
  if (Math.abs(seconds) > 31 * 86_400) return DATE.format(new Date(time));
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= 0.98 * length) ?? [];
  if (unit) return RELATIVE.format(Math.round(seconds / length), unit);
  return seconds > 30 ? "in a minute" : "just now";
}

export function stopwatch(seconds: number): string {
  const whole = Math.max(0, Math.floor(seconds));
  return `${Math.floor(whole / 60)}:${`${whole % 60}`.padStart(2, "0")}`;
}
