import type { Quantity } from "../charts/palette";
import type { Column } from "./DataTable";
import { Meter } from "./Meter";

type OptionalNumber = number | null | undefined;

export function createNumberColumn<Row>(
  title: string,
  getValue: (row: Row) => OptionalNumber,
  formatValue: (value: OptionalNumber) => string,
  width = 86,
): Column<Row> {
  return {
    title,
    width,
    numeric: true,
    sortBy: getValue,
    renderCell: (row) => formatValue(getValue(row)),
  };
}

/** Create a number column with bars, scaled to the maximum over `rows`. */
export function createMeterColumn<Row>(
  title: string,
  quantity: Quantity,
  rows: readonly Row[],
  getValue: (row: Row) => OptionalNumber,
  formatValue: (value: OptionalNumber) => string,
): Column<Row> {
  const maxValue = rows.reduce((maxValue, row) => Math.max(maxValue, getValue(row) ?? 0), 0);
  function renderCell(row: Row) {
    const value = getValue(row);
    if (value == null) return formatValue(value);
    return (
      <Meter quantity={quantity} fraction={value / maxValue}>
        {formatValue(value)}
      </Meter>
    );
  }
  return { ...createNumberColumn(title, getValue, formatValue, 124), renderCell };
}
