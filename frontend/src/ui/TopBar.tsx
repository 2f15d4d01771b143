import { Moon, Sun } from "lucide-react";
import { useState, type ReactNode } from "react";
import { IconButton } from "./buttons";
import { recall, remember } from "./storage";

export function applyRememberedTheme() {
  const theme = recall("theme");
  if (theme) document.documentElement.dataset.theme = theme;
}

function ThemeButton() {
  const [dark, setDark] = useState(() => {
    const chosen = document.documentElement.dataset.theme;
    return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  });
  const other = dark ? "light" : "dark";
  function toggle() {
    document.documentElement.dataset.theme = other;
    remember("theme", other);
    setDark(!dark);
  }
  return <IconButton icon={dark ? Sun : Moon} label={`Use the ${other} theme`} onClick={toggle} />;
}

export function Logo() {
  return (
    <span className="logo">
      <svg viewBox="0 0 24 24" aria-hidden>
        <rect width="24" height="24" rx="6" />
        <path d="M6 7h12l-6 11z" />
        <circle cx="18" cy="7" r="3.2" />
      </svg>
      <span>gradblame</span>
    </span>
  );
}

interface Props {
  home: ReactNode;
  actions?: ReactNode;
  children?: ReactNode;
}

export function TopBar({ home, actions, children }: Props) {
  return (
    <header className="top-bar">
      {home}
      <div className="top-bar-middle">{children}</div>
      <div className="actions">
        {actions}
        <ThemeButton />
      </div>
    </header>
  );
}
