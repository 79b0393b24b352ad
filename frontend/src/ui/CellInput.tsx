import { Tooltip } from "@mantine/core";
import { useReportInvalid } from "./formValidity";
import { type ParseResult, useCommittedText } from "./useCommittedText";

interface Props<Value> {
  label: string;
  text: string;
  numeric?: boolean;
  parse: (text: string) => ParseResult<Value>;
  onCommit: (value: Value) => void;
  /** The server's reason for rejecting the last committed value. */
  serverError?: string;
}

/** An editable table cell. Rows have a fixed height, so an error is shown in a tooltip. */
export function CellInput<Value>(props: Props<Value>) {
  const { label, text, numeric, parse, onCommit, serverError } = props;
  const { inputProps, error = serverError } = useCommittedText(text, parse, onCommit);
  useReportInvalid(serverError !== undefined);
  return (
    <span style={{ display: "block", position: "relative" }}>
      <input
        {...inputProps}
        aria-label={label}
        aria-invalid={error !== undefined}
        inputMode={numeric ? "decimal" : undefined}
        spellCheck={false}
      />
      {error && (
        <Tooltip opened label={error} color="red" position="bottom" role="alert">
          <span style={{ position: "absolute", inset: 0, pointerEvents: "none" }} />
        </Tooltip>
      )}
    </span>
  );
}
