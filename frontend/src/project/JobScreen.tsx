import { Button } from "@mantine/core";
import { type LucideIcon, Plus } from "lucide-react";
import type { ReactNode } from "react";
import type { ItemDetail, ItemKind } from "../api/items";
import { EmptyState } from "../ui/EmptyState";
import { openDialog } from "../ui/FormDialog";
import { QueryBoundary } from "../ui/QueryBoundary";
import { Screen } from "../ui/Screen";
import { useSelectedItem } from "../ui/useSearchParameter";
import { useItems } from "./context";
import { ItemPicker } from "./ItemPicker";
import { ItemResult } from "./ItemResult";

export type OnJobStarted = (item: { id: string }) => void;

interface Props<K extends ItemKind> {
  kind: K;
  title: string;
  description: string;
  icon: LucideIcon;
  /** Explains this job kind in the empty state. */
  emptyText: string;
  renderForm: (onDone: OnJobStarted) => ReactNode;
  renderResult: (detail: ItemDetail<K>) => ReactNode;
  header?: ReactNode;
  footer?: ReactNode;
}

/** A screen that starts jobs of one item kind and shows the selected item's result. */
export function JobScreen<K extends ItemKind>(props: Props<K>) {
  const { kind, title, description, icon, emptyText, renderForm, renderResult, header, footer } =
    props;
  const { items, query } = useItems(kind);
  const [selectedItem, selectItem] = useSelectedItem(kind, items);
  const startButton = (
    <Button
      leftSection={<Plus size={16} />}
      onClick={() =>
        openDialog(
          `New ${kind}`,
          renderForm(({ id }) => selectItem(id)),
          "lg",
        )
      }
    >
      New {kind}
    </Button>
  );
  const actions = selectedItem && (
    <>
      <ItemPicker kind={kind} items={items} selectedItem={selectedItem} selectItem={selectItem} />
      {startButton}
    </>
  );
  return (
    <Screen title={title} description={description} actions={actions}>
      {header}
      <QueryBoundary query={query}>
        {() =>
          selectedItem ? (
            <ItemResult kind={kind} item={selectedItem}>
              {renderResult}
            </ItemResult>
          ) : (
            <EmptyState icon={icon} title={`No ${kind} yet`} actions={startButton}>
              {emptyText}
            </EmptyState>
          )
        }
      </QueryBoundary>
      {footer}
    </Screen>
  );
}
