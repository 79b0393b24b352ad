import { Fragment, type ReactNode } from "react";
import classes from "./DescriptionList.module.css";

/** A list of labelled values. Entries that are null, false or empty are omitted. */
export function DescriptionList({ entries }: { entries: Record<string, ReactNode> }) {
  return (
    <dl className={classes.list}>
      {Object.entries(entries)
        .filter(([, value]) => value != null && value !== false && value !== "")
        .map(([label, value]) => (
          <Fragment key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
    </dl>
  );
}
