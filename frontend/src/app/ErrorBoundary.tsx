import { Button } from "@mantine/core";
import { Bug } from "lucide-react";
import { Component, type ReactNode } from "react";
import { EmptyState } from "../ui/EmptyState";

/** Confines a render error, such as a chunk missing after a server upgrade, to one screen. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error) {
    return { error };
  }

  override render() {
    if (!this.state.error) return this.props.children;
    const reloadButton = <Button onClick={() => window.location.reload()}>Reload</Button>;
    return (
      <EmptyState icon={Bug} title="This screen could not be rendered" actions={reloadButton}>
        {this.state.error.message} Data stored on the server is not affected.
      </EmptyState>
    );
  }
}
