/** The address, as a store. In a sandboxed frame, where history is refused, it lives in memory. */

import { useSyncExternalStore } from "react";

const listeners = new Set<() => void>();
const fromBrowser = () => ({ path: location.pathname, hash: location.hash });
let current = fromBrowser();

function publish(next: typeof current) {
  current = next;
  listeners.forEach((listener) => listener());
}

addEventListener("popstate", () => publish(fromBrowser()));

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

export const usePath = () => useSyncExternalStore(subscribe, () => current.path);
export const useHash = () => useSyncExternalStore(subscribe, () => current.hash);

export function navigate(path: string, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", path);
  publish(fromBrowser());
}

export function setHash(hash: string, { replace = false } = {}) {
  if (hash === current.hash) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", location.href.split("#")[0] + hash);
  } catch {
    // The selection still changes; only Back is lost.
  }
  publish({ ...current, hash });
}
