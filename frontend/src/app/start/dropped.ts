/** Collects the files of a drop or of a file chooser, with their paths inside any folder. */

import type { Upload } from "../../api/client";

// The server ignores these too. Leaving them out here saves reading and sending them.
const CLUTTER = new Set([
  ".git",
  ".venv",
  "venv",
  "node_modules",
  "__pycache__",
  ".ipynb_checkpoints",
]);

export function chosenFiles(files: FileList | null): Upload {
  return Array.from(files ?? [], (data) => ({
    path: data.webkitRelativePath || data.name,
    data,
  })).filter(
    ({ path }) =>
      !path
        .split("/")
        .slice(1, -1)
        .some((folder) => CLUTTER.has(folder)),
  );
}

async function filesUnder(entry: FileSystemEntry): Promise<Upload> {
  if (entry.isFile) {
    const data = await new Promise<File>((...settle) =>
      (entry as FileSystemFileEntry).file(...settle),
    );
    return [{ path: entry.fullPath.replace(/^\//, ""), data }];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const found: Upload[] = [];
  // A reader hands over its entries in batches, and then an empty one.
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((...settle) =>
      reader.readEntries(...settle),
    );
    if (batch.length === 0) return found.flat();
    found.push(
      ...(await Promise.all(batch.filter(({ name }) => !CLUTTER.has(name)).map(filesUnder))),
    );
  }
}

/** Call this during the drop event: the browser empties `transfer` afterwards. */
export async function droppedFiles(transfer: DataTransfer): Promise<Upload> {
  const entries = Array.from(transfer.items).flatMap((item) => item.webkitGetAsEntry() ?? []);
  if (!entries.some((entry) => entry.isDirectory)) return chosenFiles(transfer.files);
  return (await Promise.all(entries.map(filesUnder))).flat();
}
