import type { EChartsOption } from "echarts";

export type Point = [x: number, y: number];

export interface ChartProps {
  /** The accessible name. */
  label: string;
  option: EChartsOption;
  /** The minimum height in pixels. It grows with the viewport. */
  height?: number;
  /** Called with the data coordinates of a click in the plot area. */
  onPlotClick?: (point: Point) => void;
  /** Called on a click on a data point. */
  onMarkClick?: (seriesIndex: number, dataIndex: number) => void;
  /** Called with the data coordinates on pointer down and on each move until release. */
  onDrag?: (point: Point) => void;
}
