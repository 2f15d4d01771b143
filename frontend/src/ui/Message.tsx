import { CircleAlert, Info, TriangleAlert, type LucideIcon } from "lucide-react";
import { Component, type ReactNode } from "react";
import { messageOf } from "./useAction";

interface MessageProps {
  icon: LucideIcon;
  title: string;
  /** Set where the message is all that the page shows. */
  whole?: boolean;
  children?: ReactNode;
}

/** What stands in for a panel or a page that has nothing else to show. */
export function Message({ icon: Icon, title, whole, children }: MessageProps) {
  const [Box, Title] = whole ? (["main", "h1"] as const) : (["div", "p"] as const);
  return (
    <Box className={whole ? "message whole" : "message"}>
      <Icon className="message-icon" />
      <Title className="message-title">{title}</Title>
      {children}
    </Box>
  );
}

const ICONS = { info: Info, warning: TriangleAlert, error: CircleAlert };

export function Note({ tone, children }: { tone: keyof typeof ICONS; children: ReactNode }) {
  const Icon = ICONS[tone];
  return (
    <div className={`note tone-${tone}`} role={tone === "error" ? "alert" : undefined}>
      <Icon />
      <div>{children}</div>
    </div>
  );
}

export function Failure({ error }: { error: string | undefined }) {
  return error ? <Note tone="error">{error}</Note> : null;
}

export const Spinner = () => <span className="spinner" aria-hidden />;

interface BoundaryProps {
  what: string;
  whole?: boolean;
  /** A change of this gives the children another try. */
  retryOn?: unknown;
  children: ReactNode;
}

/** Keeps a damaged part of a report from taking the rest of the page with it. */
export class Boundary extends Component<BoundaryProps, { error?: string }> {
  state: { error?: string } = {};

  static getDerivedStateFromError(error: unknown) {
    return { error: messageOf(error) };
  }

  componentDidUpdate(previous: BoundaryProps) {
    if (this.state.error && previous.retryOn !== this.props.retryOn) {
      this.setState({ error: undefined });
    }
  }

  render() {
    if (this.state.error === undefined) return this.props.children;
    return (
      <Message
        icon={CircleAlert}
        title={`${this.props.what} cannot be shown`}
        whole={this.props.whole}
      >
        <p>The report may be damaged: {this.state.error}</p>
      </Message>
    );
  }
}
