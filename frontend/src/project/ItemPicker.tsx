import { Group, Select } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import type { ReactNode } from "react";
import { deleteItem, type Item, type ItemKind, renameItem } from "../api/items";
import { confirmDeletion } from "../ui/confirm";
import { openDialog } from "../ui/FormDialog";
import { MoreMenu } from "../ui/MoreMenu";
import { NameForm } from "../ui/NameForm";

import { getSelectWidth, toSelectOptions } from "./selectOptions";

interface Props {
  kind: ItemKind;
  items: readonly Item[];
  selectedItem: Item;
  selectItem: (id: string | null) => void;
}

/** Selects the item that a screen shows, with a menu to rename or delete it. */
export function ItemPicker({ kind, items, selectedItem, selectItem }: Props) {
  const options = toSelectOptions(items);
  return (
    <Group gap={4} wrap="nowrap">
      <Select
        aria-label={`Shown ${kind}`}
        w={getSelectWidth(options)}
        data={options}
        value={selectedItem.id}
        onChange={selectItem}
      />
      <ItemMenu kind={kind} item={selectedItem} />
    </Group>
  );
}

export function ItemMenu({
  kind,
  item,
  children,
}: {
  kind: ItemKind;
  item: Item;
  children?: ReactNode;
}) {
  const remove = useMutation({ mutationFn: () => deleteItem(kind, item.id) });
  const rename = (name: string) => renameItem(kind, item.id, name);
  return (
    <MoreMenu
      subject={item.name}
      onEdit={() => openDialog(`Rename the ${kind}`, <NameForm name={item.name} save={rename} />)}
      onDelete={() =>
        confirmDeletion(item.name, `The ${kind} is removed from the server.`, remove.mutate)
      }
    >
      {children}
    </MoreMenu>
  );
}
