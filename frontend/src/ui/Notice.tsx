import { Alert } from "@mantine/core";
import { CircleAlert, Info, TriangleAlert } from "lucide-react";
import type { ReactNode } from "react";
import { Message } from "./Message";

const ALERT_PROPS = {
  error: { color: "red", icon: <CircleAlert size={18} />, role: "alert" },
  warning: { color: "yellow", icon: <TriangleAlert size={18} />, role: "note" },
  info: { color: "gray", icon: <Info size={18} />, role: "note" },
};

interface Props {
  kind: keyof typeof ALERT_PROPS;
  title?: string;
  children: ReactNode;
}

export function Notice({ kind, title, children }: Props) {
  return (
    <Alert
      {...ALERT_PROPS[kind]}
      title={title}
      py="xs"
      styles={{ message: { whiteSpace: "pre-line", overflowWrap: "anywhere" } }}
    >
      {typeof children === "string" ? <Message text={children} /> : children}
    </Alert>
  );
}
