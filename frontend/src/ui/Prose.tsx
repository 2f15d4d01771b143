import { splitProse } from "../report/words";

/** A report's prose, whose code stands between backticks. */
export function Prose({ text }: { text: string }) {
  return splitProse(text).map((part, index) =>
    index % 2 ? <code key={index}>{part}</code> : part,
  );
}
