import type { Overlap } from "../../report/types";
import { counted, grouped } from "../../report/words";

const MOST_CELLS = 64;
const [WIDTH, HEIGHT, LARGEST_CELL] = [240, 84, 14];

export function describeOverlap({ touched, total, exact }: Overlap): string {
  const elements = counted(total, "saved element");
  if (touched === 0) return `The write touched none of the ${elements}.`;
  if (!exact) return `The write touched at most ${grouped(touched)} of the ${elements}.`;
  return `The write touched ${touched === total ? "all" : grouped(touched)} of the ${elements}.`;
}

export function OverlapMap({ overlap }: { overlap: Overlap }) {
  const rows = overlap.cells.slice(0, MOST_CELLS).map((row) => row.slice(0, MOST_CELLS));
  const columns = Math.max(0, ...rows.map((row) => row.length));
  const across = Math.min(LARGEST_CELL, Math.floor(WIDTH / columns));
  const down = Math.min(LARGEST_CELL, Math.floor(HEIGHT / rows.length));
  const inset = (size: number) => (size > 2 ? size - 1 : size);
  return (
    <figure className="overlap">
      {columns > 0 && (
        <svg
          width={columns * across}
          height={rows.length * down}
          role="img"
          aria-label="Map of the touched elements"
        >
          {rows.map((row, y) =>
            row.map((share, x) => (
              <rect
                key={`${x} ${y}`}
                className={share > 0 ? "touched" : undefined}
                opacity={share > 0 ? 0.35 + 0.65 * Math.min(1, share) : undefined}
                x={x * across}
                y={y * down}
                width={inset(across)}
                height={inset(down)}
                rx={Math.min(across, down) / 6}
              />
            )),
          )}
        </svg>
      )}
      <figcaption>{describeOverlap(overlap)}</figcaption>
    </figure>
  );
}
