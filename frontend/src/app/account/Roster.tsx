/** The parts that tokens, invitations and members have in common. */

import { Trash2 } from "lucide-react";
import { useState, type ReactNode } from "react";
import type { Loaded } from "../../api/useLoaded";
import { CopyField, IconButton } from "../../ui/buttons";
import { Confirm } from "../../ui/Dialog";
import { Failure } from "../../ui/Message";
import { useAction } from "../../ui/useAction";

interface RosterProps<Entry> {
  title: string;
  about: ReactNode;
  entries: Loaded<Entry[]>;
  detail: (entry: Entry) => string;
  removal: {
    verb: string;
    consequence: string;
    allowed?: (entry: Entry) => boolean;
    remove: (id: string) => Promise<unknown>;
  };
  children?: ReactNode;
}

export function Roster<Entry extends { id: string; name: string }>(props: RosterProps<Entry>) {
  const { title, about, entries, detail, removal, children } = props;
  const [doomed, setDoomed] = useState<Entry>();
  return (
    <section className="stack" aria-label={title}>
      <div>
        <h2>{title}</h2>
        <p className="muted">{about}</p>
      </div>
      <Failure error={entries.error?.message} />
      <ul className="card rows">
        {entries.value?.map((entry) => (
          <li key={entry.id}>
            <span className="grow clip">{entry.name}</span>
            <span className="muted small">{detail(entry)}</span>
            {(removal.allowed?.(entry) ?? true) && (
              <IconButton
                icon={Trash2}
                label={`${removal.verb} ${entry.name}`}
                onClick={() => setDoomed(entry)}
              />
            )}
          </li>
        ))}
      </ul>
      {children}
      {doomed && (
        <Confirm
          title={`${removal.verb} ${doomed.name}?`}
          verb={removal.verb}
          onConfirm={() => removal.remove(doomed.id).then(entries.reload)}
          onClose={() => setDoomed(undefined)}
        >
          {removal.consequence}
        </Confirm>
      )}
    </section>
  );
}

interface IssueProps {
  field: string;
  verb: string;
  /** What the secret is called. */
  noun: string;
  issue: (name: string) => Promise<string>;
  children?: ReactNode;
}

/** Asks for a name, and shows the secret that the server makes for it, once. */
export function IssueForm({ field, verb, noun, issue, children }: IssueProps) {
  const [name, setName] = useState("");
  const [secret, setSecret] = useState<string>();
  const { busy, error, run } = useAction();
  return (
    <>
      <form
        className="actions"
        onSubmit={(event) => {
          event.preventDefault();
          run(async () => {
            setSecret(await issue(name));
            setName("");
          });
        }}
      >
        <input
          className="grow"
          required
          maxLength={200}
          aria-label={field}
          placeholder={field}
          value={name}
          onChange={(event) => setName(event.target.value)}
        />
        {children}
        <button className="button" disabled={busy}>
          {verb}
        </button>
      </form>
      <Failure error={error} />
      {secret && (
        <div className="card padded stack">
          <p role="status">Copy this {noun} now. It is not shown again.</p>
          <CopyField label={`New ${noun}`} value={secret} />
        </div>
      )}
    </>
  );
}
