import { Tooltip, UnstyledButton } from "@mantine/core";
import type { ReactNode } from "react";
import classes from "./Term.module.css";
import { GLOSSARY, type TermName } from "./terms";

/** A glossary term with a tooltip that shows its definition. */
export function Term({ name, children }: { name: TermName; children?: ReactNode }) {
  return (
    <Tooltip label={GLOSSARY[name]}>
      <UnstyledButton className={classes.term}>{children ?? name}</UnstyledButton>
    </Tooltip>
  );
}
