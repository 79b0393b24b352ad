import { Button } from "@mantine/core";
import { Compass } from "lucide-react";
import { Link } from "wouter";
import { EmptyState } from "../ui/EmptyState";

export function NotFound({ reason = "No screen has this URL." }: { reason?: string }) {
  const homeButton = (
    <Button component={Link} href="/">
      Go to the projects
    </Button>
  );
  return (
    <EmptyState icon={Compass} title="Not found" actions={homeButton}>
      {reason}
    </EmptyState>
  );
}
