/** Small preferences. A sandboxed frame has no storage, and then they last for the visit. */

export function recall(key: string): string | null {
  try {
    return localStorage.getItem(`gradblame.${key}`);
  } catch {
    return null;
  }
}

export function remember(key: string, value: string) {
  try {
    localStorage.setItem(`gradblame.${key}`, value);
  } catch {
    // See above.
  }
}
