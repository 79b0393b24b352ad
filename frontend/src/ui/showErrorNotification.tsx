import { notifications } from "@mantine/notifications";
import { Message } from "./Message";

export function showErrorNotification(text: string, title?: string) {
  notifications.show({ color: "red", title, message: <Message text={text} />, autoClose: 8000 });
}
