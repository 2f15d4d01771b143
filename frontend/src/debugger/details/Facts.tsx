import type { ReactNode } from "react";

/** A table of names and values. A row without a value is left out. */
export function Facts({ rows }: { rows: [name: string, value: ReactNode][] }) {
  return (
    <dl className="facts">
      {rows.map(
        ([name, value], index) =>
          (value || value === 0) && (
            <div key={index}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function Section({ title, children }: { title: string; children: ReactNode }) {
  return (
    <div className="detail-section">
      <h3 className="caption">{title}</h3>
      {children}
    </div>
  );
}
