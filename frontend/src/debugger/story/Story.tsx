import { CircleCheck, CircleDashed, CircleX, GitCompareArrows } from "lucide-react";
import type { Fate } from "../../report/changes";
import { describePlace } from "../../report/places";
import type { Report } from "../../report/types";
import { counted, KIND_NAMES } from "../../report/words";
import { Note } from "../../ui/Message";
import { Prose } from "../../ui/Prose";
import { Tabs } from "../../ui/Tabs";
import { FATES, type Comparison } from "../details/Changes";
import { Verdict } from "../details/Verdict";
import type { PanelProps } from "../focus";
import type { Host } from "../host";
import { FindingStory } from "./FindingStory";
import { causeOf, ProblemStory } from "./ProblemStory";
import "./Story.css";

const NOTICES_SHOWN = 2;

interface Props extends PanelProps {
  host: Host;
  comparison?: Comparison;
  onShowChanges: () => void;
}

function Healthy({ report: { totals, graphs, verification } }: { report: Report }) {
  if (verification?.verdict === "rejected") {
    return (
      <div className="outcome tone-error">
        <CircleX />
        <div>
          <h1>No findings, but this edit is not a fix</h1>
          <p className="muted">Its checks, under Changes, show what is still wrong.</p>
        </div>
      </div>
    );
  }
  const checked = totals.backward_calls > 0 || graphs.length > 0;
  return (
    <div className={`outcome tone-${checked ? "good" : "plain"}`}>
      {checked ? <CircleCheck /> : <CircleDashed />}
      <div>
        <h1>{checked ? "No findings" : "Backward was never called"}</h1>
        <p className="muted">
          {checked
            ? `Nothing went wrong in ${counted(totals.backward_calls, "backward call")}. ` +
              "Select a line or a node to see what it saved, and what wrote to that."
            : "The script ran to its end, but there were no gradients to check."}
        </p>
      </div>
    </div>
  );
}

function EditSummary({ report: { verification }, host, comparison, onShowChanges }: Props) {
  if (!verification && !comparison) return null;
  const counts = (Object.keys(FATES) as Fate[]).flatMap((fate) => {
    const count = comparison?.fates.filter((other) => other.fate === fate).length;
    return count ? [`${counted(count, "finding")} ${FATES[fate].word.toLowerCase()}`] : [];
  });
  return (
    <div className="edit-summary">
      <GitCompareArrows />
      <span>{host.parentLink ? <>Edit of {host.parentLink}</> : "Your edit"}</span>
      {counts.length > 0 && <strong>{counts.join(", ")}</strong>}
      {verification && <Verdict verdict={verification.verdict} />}
      <p className="grow muted">
        <Prose text={verification?.reason ?? ""} />
      </p>
      <button className="link" onClick={onShowChanges}>
        Show the changes
      </button>
    </div>
  );
}

function Notices({ report }: { report: Report }) {
  const notes = report.notices.map(({ message }, index) => (
    <Note key={index} tone="info">
      <Prose text={message} />
    </Note>
  ));
  if (notes.length <= NOTICES_SHOWN) return notes;
  return (
    <>
      {notes[0]}
      <details className="more-notices">
        <summary>{counted(notes.length - 1, "more notice")}</summary>
        {notes.slice(1)}
      </details>
    </>
  );
}

export function Story(props: Props) {
  const { report, focus, select } = props;
  const tabs = report.findings.map(({ kind, culprit, origin }, name) => {
    const site = culprit ?? origin;
    const label = (
      <>
        {KIND_NAMES[kind]} {site && <span className="muted">{describePlace(report, site)}</span>}
      </>
    );
    return { name, label };
  });
  return (
    <>
      <EditSummary {...props} />
      {tabs.length > 1 && (
        <div className="panel-bar">
          <span className="caption">{counted(tabs.length, "finding")}</span>
          <Tabs
            label="Findings"
            tabs={tabs}
            current={focus.findingIndex}
            onChange={(finding) => select({ finding })}
          />
        </div>
      )}
      <div className="story-body">
        {focus.finding ? (
          <FindingStory {...props} finding={focus.finding} />
        ) : (
          !causeOf(report) && <Healthy report={report} />
        )}
        <ProblemStory {...props} />
        <Notices report={report} />
      </div>
    </>
  );
}
