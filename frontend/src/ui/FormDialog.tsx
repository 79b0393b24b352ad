import { Button, Group } from "@mantine/core";
import { modals } from "@mantine/modals";
import { type ReactNode, useState } from "react";
import { ActionButton } from "./ActionButton";
import { ServerForm, type ServerFormProps } from "./ServerForm";

export function openDialog(title: string, children: ReactNode, size: "md" | "lg" = "md") {
  modals.open({ title, children, size });
}

interface Props<Result> extends ServerFormProps<Result> {
  /** The label of the submit button. */
  action: string;
  disabled?: boolean;
}

/** The form of a dialog, which closes when the server accepts it. */
export function FormDialog<Result>({ action, disabled, onDone, ...props }: Props<Result>) {
  // The dialog still takes input while it fades out.
  const [isAccepted, setAccepted] = useState(false);
  return (
    <ServerForm
      {...props}
      onDone={(result) => {
        setAccepted(true);
        modals.closeAll();
        onDone?.(result);
      }}
      renderActions={(isPending) => (
        <Group justify="flex-end" gap="xs" mt={4}>
          <Button variant="default" onClick={() => modals.closeAll()}>
            Cancel
          </Button>
          <ActionButton type="submit" loading={isPending} disabled={disabled || isAccepted}>
            {action}
          </ActionButton>
        </Group>
      )}
    />
  );
}
