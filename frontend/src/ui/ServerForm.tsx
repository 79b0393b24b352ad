import { Stack } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useRef } from "react";
import { getFieldErrors } from "../api/client";
import { FormValidityProvider } from "./formValidity";
import { Notice } from "./Notice";

/** Return the server's error for the request field `name`, which the caller must display. */
export type GetFieldError = (name: string) => string | undefined;

export interface ServerFormProps<Result> {
  submit: () => Promise<Result>;
  onDone?: (result: Result) => void;
  children: ReactNode | ((getFieldError: GetFieldError) => ReactNode);
}

/** A form that sends one request at a time, and shows each server error at its field. */
export function ServerForm<Result>(
  props: ServerFormProps<Result> & { renderActions: (isPending: boolean) => ReactNode },
) {
  const { submit, onDone, children, renderActions } = props;
  // `isPending` changes one render late, which is too late for a repeated Enter key.
  const isInFlight = useRef(false);
  const mutation = useMutation({
    mutationFn: submit,
    onSuccess: (result) => onDone?.(result),
    onError: () => {
      isInFlight.current = false;
    },
    meta: { showsError: true },
  });
  const fieldErrors = getFieldErrors(mutation.error);
  const undisplayed = new Set(Object.keys(fieldErrors));
  function getFieldError(name: string) {
    undisplayed.delete(name);
    return fieldErrors[name];
  }
  const fields = typeof children === "function" ? children(getFieldError) : children;
  const isShownAtFields = Object.keys(fieldErrors).length > 0 && undisplayed.size === 0;
  return (
    <FormValidityProvider>
      <form
        onChange={() => mutation.isError && mutation.reset()}
        onSubmit={(event) => {
          event.preventDefault();
          if (isInFlight.current) return;
          isInFlight.current = true;
          mutation.mutate(undefined, {
            onSuccess: () => {
              isInFlight.current = false;
            },
          });
        }}
      >
        <Stack gap="sm">
          {fields}
          {mutation.error && !isShownAtFields && (
            <Notice kind="error">{mutation.error.message}</Notice>
          )}
          {renderActions(mutation.isPending)}
        </Stack>
      </form>
    </FormValidityProvider>
  );
}
