import { BarChart, HeatmapChart, LineChart, ScatterChart } from "echarts/charts";
import {
  DataZoomSliderComponent,
  GridComponent,
  LegendScrollComponent,
  MarkAreaComponent,
  MarkLineComponent,
  TooltipComponent,
  VisualMapContinuousComponent,
} from "echarts/components";
import * as echarts from "echarts/core";
import { CanvasRenderer } from "echarts/renderers";
import { type PointerEvent, useEffect, useEffectEvent, useRef, useState } from "react";
import { theme } from "../app/theme";
import type { ChartProps, Point } from "./chartProps";
import { type Palette, usePalette } from "./palette";

echarts.use([
  BarChart,
  HeatmapChart,
  LineChart,
  ScatterChart,
  DataZoomSliderComponent,
  GridComponent,
  LegendScrollComponent,
  MarkAreaComponent,
  MarkLineComponent,
  TooltipComponent,
  VisualMapContinuousComponent,
  CanvasRenderer,
]);

function createChartTheme(palette: Palette) {
  const label = { color: palette.label, fontSize: 11 };
  const axis = {
    axisLine: { lineStyle: { color: palette.grid } },
    axisTick: { show: false },
    axisLabel: { ...label, hideOverlap: true },
    nameTextStyle: label,
    splitLine: { lineStyle: { color: palette.grid } },
  };
  return {
    animation: false,
    color: palette.series,
    textStyle: { fontFamily: theme.fontFamily },
    grid: { left: 4, right: 14, top: 14, bottom: 4, outerBoundsMode: "same" },
    categoryAxis: axis,
    valueAxis: axis,

    legend: { top: 0, right: 0, itemWidth: 14, itemHeight: 9, textStyle: label },
    visualMap: { textStyle: label },
    tooltip: {
      confine: true,
      transitionDuration: 0,
      backgroundColor: palette.surface,
      borderColor: palette.grid,
      textStyle: { color: palette.text, fontSize: 12 },
    },
  };
}

export default function ChartCanvas({
  option,
  onPlotClick,
  onMarkClick,
  onDrag,
}: Omit<ChartProps, "label">) {
  const palette = usePalette();
  const element = useRef<HTMLDivElement>(null);
  const [chart, setChart] = useState<echarts.ECharts>();
  const handleMarkClick = useEffectEvent((event: echarts.ECElementEvent) =>
    onMarkClick?.(event.seriesIndex ?? 0, event.dataIndex),
  );

  useEffect(() => {
    const container = element.current as HTMLDivElement;
    const instance = echarts.init(container, createChartTheme(palette));
    instance.on("click", (event) => handleMarkClick(event));
    const observer = new ResizeObserver(() => {
      if (
        container.clientWidth !== instance.getWidth() ||
        container.clientHeight !== instance.getHeight()
      ) {
        instance.resize();
      }
    });
    observer.observe(container);
    setChart(instance);
    return () => {
      observer.disconnect();
      instance.dispose();
    };
  }, [palette]);

  useEffect(() => {
    // Merge mode preserves the zoom range and the legend selection.
    if (chart && !chart.isDisposed()) chart.setOption(option, { replaceMerge: ["series"] });
  }, [chart, option]);

  function locatePointer({ clientX, clientY, currentTarget }: React.MouseEvent) {
    const { left, top } = currentTarget.getBoundingClientRect();
    const pixel = [clientX - left, clientY - top];
    const inside = chart?.containPixel({ gridIndex: 0 }, pixel);
    return { inside, point: chart?.convertFromPixel({ gridIndex: 0 }, pixel) as Point };
  }

  function handleDrag(event: PointerEvent) {
    const { inside, point } = locatePointer(event);
    if (event.type === "pointerdown" && inside)
      event.currentTarget.setPointerCapture(event.pointerId);
    if (event.currentTarget.hasPointerCapture(event.pointerId)) onDrag?.(point);
  }

  function handlePlotClick(event: PointerEvent) {
    const { inside, point } = locatePointer(event);
    if (inside) onPlotClick?.(point);
  }

  return (
    <div
      ref={element}
      style={{ position: "absolute", inset: 0, touchAction: onDrag && "pan-y" }}
      onPointerDown={onDrag ? handleDrag : onPlotClick && handlePlotClick}
      onPointerMove={onDrag && handleDrag}
    />
  );
}
