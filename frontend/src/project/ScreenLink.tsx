import { Button, type ButtonProps } from "@mantine/core";
import { ArrowRight } from "lucide-react";
import { Link, useParams, useSearch } from "wouter";
import { applyChanges } from "../ui/useSearchParameter";
import type { ScreenName } from "./screenNames";

const PERSISTENT_PARAMETERS = ["layer", "profile", "speed", "plan"];

/** Return a function that builds a screen's URL, keeping the selected layer, profile and plan. */
export function useScreenUrl() {
  const { id } = useParams();
  useSearch();
  return (screen: ScreenName, changes: Record<string, string | null> = {}) => {
    const persistent = [...new URLSearchParams(window.location.search)].filter(([name]) =>
      PERSISTENT_PARAMETERS.includes(name),
    );
    const search = applyChanges(new URLSearchParams(persistent), changes);
    return `/projects/${id}/${screen}${search.size ? `?${search}` : ""}`;
  };
}

export function ScreenLink({ to, ...props }: { to: ScreenName } & ButtonProps) {
  const href = useScreenUrl()(to);
  return <Button component={Link} href={href} rightSection={<ArrowRight size={16} />} {...props} />;
}
