import type { Report } from "./types";

const FORMAT = 1;
const LISTS = [
  "findings",
  "notices",
  "sources",
  "stacks",
  "layouts",
  "graphs",
  "histories",
  "marks",
];

/**
 * Reads the report inside an exported file. Python validated it when the file was written, so this
 * only has to catch a file that was cut short or altered.
 */
export function readReport(json: string): Report {
  let fields: Record<string, unknown> | null;
  try {
    fields = JSON.parse(json);
  } catch {
    throw new Error("This report is damaged: it is not JSON. The file may have been cut short.");
  }
  if (typeof fields?.format !== "number") {
    throw new Error('This is not a gradblame report: it has no "format" number.');
  }
  if (fields.format > FORMAT) {
    throw new Error(
      `This report has format ${fields.format}, and this page reads up to ${FORMAT}. ` +
        "Upgrade gradblame to open it.",
    );
  }
  const damaged = LISTS.find((name) => !Array.isArray(fields[name]));
  if (damaged) throw new Error(`This report is damaged: "${damaged}" is not a list.`);
  return fields as Report;
}
