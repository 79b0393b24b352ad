import { Button, type ButtonProps } from "@mantine/core";
import { useHasInvalidField } from "./formValidity";

interface Props extends ButtonProps {
  type?: "button" | "submit";
  onClick?: () => void;
}

/** A button that sends a request: disabled while a field is invalid, and inert on a double click. */
export function ActionButton({ disabled, onClick, ...props }: Props) {
  const hasInvalidField = useHasInvalidField();
  return (
    <Button
      {...props}
      disabled={disabled || hasInvalidField}
      onClick={(event) => (event.detail > 1 ? event.preventDefault() : onClick?.())}
    />
  );
}
