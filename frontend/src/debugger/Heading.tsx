import { ShieldAlert } from "lucide-react";
import { useEffect } from "react";
import type { Isolation, Report } from "../report/types";
import { counted } from "../report/words";
import { ISOLATION } from "./details/RunFacts";

export function useTitle(title: string | undefined) {
  useEffect(() => {
    document.title = title ? `${title} · gradblame` : "gradblame";
  }, [title]);
}

/** Nothing for the full sandbox: only a weaker one needs saying. */
export function SandboxLabel({ level }: { level: Isolation }) {
  if (level === "full") return null;
  return (
    <span className="pill tone-warning" title={ISOLATION[level].meaning}>
      <ShieldAlert /> {ISOLATION[level].name}
    </span>
  );
}

/** Names a run in the top bar and in the browser's tab. */
export function Heading({ title, report }: { title: string; report: Report | null }) {
  useTitle(title);
  const torch = report?.environment.torch;
  const facts = [
    torch && `torch ${torch}`,
    report?.findings.length && counted(report.findings.length, "finding"),
  ];
  return (
    <>
      <span className="run-title clip">{title}</span>
      <span className="muted small clip wide-only">{facts.filter(Boolean).join(" · ")}</span>
    </>
  );
}
