import { Download } from "lucide-react";
import { useRef, useState, type KeyboardEvent } from "react";
import type { Report } from "../report/types";
import { copyText, download, stemOf } from "../ui/files";
import { Failure } from "../ui/Message";
import { useAction } from "../ui/useAction";
import { graphAsSvg } from "./graph/svg";

export type ExportFormat = "html" | "md" | "json" | "dot";

const FORMATS: { format: ExportFormat | "svg"; name: string; use: string; ofGraph?: boolean }[] = [
  { format: "md", name: "Markdown", use: "The story, the lines and the environment" },
  { format: "html", name: "HTML", use: "This debugger in one file that works offline" },
  { format: "json", name: "JSON", use: "The whole report, to open again later" },
  { format: "svg", name: "SVG", use: "The graph, folded as it is now", ofGraph: true },
  { format: "dot", name: "DOT", use: "The graph, for Graphviz", ofGraph: true },
];

interface Props {
  report: Report;
  textOf: (format: ExportFormat) => Promise<string>;
  /** Set inside an HTML export, which has no need to offer itself. */
  offline?: boolean;
}

export function ExportMenu({ report, textOf, offline }: Props) {
  const [open, setOpen] = useState(false);
  const [copied, setCopied] = useState(false);
  const { error, run } = useAction();
  const opener = useRef<HTMLButtonElement>(null);

  function close() {
    setOpen(false);
    opener.current?.focus();
  }

  const save = (format: ExportFormat | "svg") =>
    run(async () => {
      const text = format === "svg" ? graphAsSvg() : await textOf(format);
      download(`${stemOf(report.entry)}-gradblame.${format}`, text, "application/octet-stream");
      close();
    });
  const copy = () =>
    run(() =>
      textOf("md")
        .then(copyText)
        .then(() => setCopied(true)),
    );

  function press(event: KeyboardEvent) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const buttons = [...event.currentTarget.querySelectorAll("button")];
    if (event.key === "Escape") close();
    if (!by) return;
    event.preventDefault();
    buttons.at((buttons.indexOf(event.target as HTMLButtonElement) + by) % buttons.length)?.focus();
  }

  return (
    <div
      className="menu-anchor"
      onKeyDown={press}
      onBlur={(event) => event.currentTarget.contains(event.relatedTarget) || setOpen(false)}
    >
      <button
        ref={opener}
        className="button"
        aria-expanded={open}
        onClick={({ currentTarget }) => {
          // Safari does not focus a button that is clicked, and the menu closes on blur.
          currentTarget.focus();
          setCopied(false);
          setOpen(!open);
        }}
      >
        <Download /> <span className="wide-only">Export</span>
      </button>
      {open && (
        <div className="menu" onMouseDown={(event) => event.preventDefault()}>
          <button onClick={copy} aria-live="polite">
            {copied ? "Copied" : "Copy as Markdown"} <span>To paste in an issue</span>
          </button>
          {FORMATS.filter(({ format, ofGraph }) =>
            ofGraph ? report.graphs.length > 0 : !offline || format !== "html",
          ).map(({ format, name, use }) => (
            <button key={format} onClick={() => save(format)}>
              {name} <span>{use}</span>
            </button>
          ))}
          <Failure error={error} />
        </div>
      )}
    </div>
  );
}
