import { Text, Tooltip, UnstyledButton } from "@mantine/core";
import { useVirtualizer } from "@tanstack/react-virtual";
import { ArrowDown, ArrowUp } from "lucide-react";
import {
  type CSSProperties,
  type KeyboardEvent,
  type ReactNode,
  useEffect,
  useMemo,
  useRef,
  useState,
} from "react";
import { GLOSSARY, type TermName } from "../glossary/terms";
import classes from "./DataTable.module.css";

export interface Column<Row> {
  title: string;
  term?: TermName;
  /** In pixels; scales up in a table wider than 1,100. Columns without one share the remainder. */
  width?: number;
  numeric?: boolean;
  /** Hide the column in a narrow container, such as next to the layer panel. */
  hideWhenNarrow?: boolean;
  sortBy?: (row: Row) => number | string | null | undefined;
  renderCell: (row: Row) => ReactNode;
  /** A control that replaces the title. */
  header?: ReactNode;
}

interface Props<Row> {
  label: string;
  rows: readonly Row[];
  columns: readonly Column<Row>[];
  selected?: string | null;
  onSelect?: (id: string) => void;
  height?: number;
}

const ROW_HEIGHT = 34;
const MIN_FLEXIBLE_WIDTH = 130;
const collator = new Intl.Collator("en", { numeric: true });

function compareValues(a: number | string | null | undefined, b: typeof a): number {
  if (typeof a === "string" || typeof b === "string") return collator.compare(`${a}`, `${b}`);
  return (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE);
}

/** A sortable, virtualized table. */
export function DataTable<Row extends { id: string }>(props: Props<Row>) {
  const { label, rows, columns, selected, onSelect, height = 480 } = props;
  const [sort, setSort] = useState<{ title: string; sign: 1 | -1 }>();
  const sortBy = columns.find((column) => column.title === sort?.title)?.sortBy;
  const sorted = useMemo(
    () =>
      sort && sortBy
        ? rows.toSorted((a, b) => sort.sign * compareValues(sortBy(a), sortBy(b)))
        : rows,
    [rows, sort, sortBy],
  );

  const scroller = useRef<HTMLElement>(null);
  const virtualizer = useVirtualizer({
    count: sorted.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    scrollPaddingEnd: ROW_HEIGHT, // Offset of the sticky header.
    overscan: 4,
  });
  const items = virtualizer.getVirtualItems();
  const selectedIndex = sorted.findIndex((row) => row.id === selected);

  // biome-ignore lint/correctness/useExhaustiveDependencies: scroll on selection, not on sorting
  useEffect(() => {
    if (selectedIndex >= 0) virtualizer.scrollToIndex(selectedIndex);
  }, [selected]);

  function handleArrowKey(event: KeyboardEvent) {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const next = offset && sorted[selectedIndex + offset];
    if (!next || !onSelect || event.target !== scroller.current) return;
    event.preventDefault();
    onSelect(next.id);
  }

  /** Cycle the sort order: descending for numbers or ascending for text, the reverse, unsorted. */
  function cycleSort({ title, numeric }: Column<Row>) {
    const initialSign = numeric ? -1 : 1;
    if (sort?.title !== title) setSort({ title, sign: initialSign });
    else setSort(sort.sign === initialSign ? { title, sign: numeric ? 1 : -1 } : undefined);
  }

  const getMinWidth = (visibleColumns: readonly Column<Row>[]) =>
    `${visibleColumns.reduce((sum, { width }) => sum + (width ?? MIN_FLEXIBLE_WIDTH), 0)}px`;
  const widthVariables = {
    "--min-width": getMinWidth(columns),
    "--min-width-narrow": getMinWidth(columns.filter(({ hideWhenNarrow }) => !hideWhenNarrow)),
  } as CSSProperties;
  return (
    <section
      ref={scroller}
      className={classes.scroller}
      style={{ maxHeight: height }}
      aria-label={label}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: scroll container with key navigation
      tabIndex={0}
      onKeyDown={handleArrowKey}
    >
      <table className={classes.table} style={widthVariables} aria-rowcount={sorted.length + 1}>
        <thead>
          <tr>
            {columns.map((column) => (
              <HeaderCell
                key={column.title}
                column={column}
                sign={sort?.title === column.title ? sort.sign : undefined}
                onClick={() => cycleSort(column)}
              />
            ))}
          </tr>
        </thead>
        <tbody>
          <tr style={{ height: items[0]?.start ?? 0 }} />
          {items.map(({ index }) => {
            const row = sorted[index] as Row;
            return (
              <tr
                key={row.id}
                style={{ height: ROW_HEIGHT }}
                aria-rowindex={index + 2}
                aria-current={row.id === selected || undefined}
                data-selectable={onSelect && ""}
                onClick={({ target }) => {
                  if (!(target as Element).closest("input, select, button, a")) onSelect?.(row.id);
                }}
              >
                {columns.map((column) => (
                  <td
                    key={column.title}
                    data-numeric={column.numeric}
                    data-minor={column.hideWhenNarrow}
                  >
                    {column.renderCell(row)}
                  </td>
                ))}
              </tr>
            );
          })}
          <tr style={{ height: virtualizer.getTotalSize() - (items.at(-1)?.end ?? 0) }} />
        </tbody>
      </table>
      {sorted.length === 0 && (
        <Text size="sm" c="dimmed" ta="center" py="lg">
          Nothing matches.
        </Text>
      )}
    </section>
  );
}

function HeaderCell<Row>(props: { column: Column<Row>; sign?: 1 | -1; onClick: () => void }) {
  const { column, sign, onClick } = props;
  const Arrow = sign === 1 ? ArrowUp : ArrowDown;
  const title = column.sortBy ? (
    <UnstyledButton className={classes.sort} onClick={onClick}>
      {column.title}
      {sign && <Arrow size={12} />}
    </UnstyledButton>
  ) : (
    <span>{column.title}</span>
  );
  return (
    <th
      style={{
        width: column.width && `max(${column.width}px, ${column.width / 11}cqw)`,
        height: ROW_HEIGHT,
      }}
      data-numeric={column.numeric}
      data-minor={column.hideWhenNarrow}
      aria-sort={sign && (sign === 1 ? "ascending" : "descending")}
    >
      {column.header ??
        (column.term ? <Tooltip label={GLOSSARY[column.term]}>{title}</Tooltip> : title)}
    </th>
  );
}
