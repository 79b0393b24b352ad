import { useComputedColorScheme } from "@mantine/core";

/** A quantity has the same colour in each chart, table and graph. */
export type Quantity = "time" | "loss" | "sparsity" | "macs" | "int8";

const light = {
  time: "#2b7bd6",
  loss: "#e0661f",
  sparsity: "#169a72",
  macs: "#8494a3",
  int8: "#8657d6",
  rate: "#d6457f",
  original: "#8494a3",
  text: "#1a2127",
  label: "#59646e",
  grid: "#e8ecef",
  surface: "#ffffff",
  series: ["#2b7bd6", "#169a72", "#8657d6", "#d6457f", "#b98a00", "#1799ad", "#e0661f"],
};

const dark: Palette = {
  time: "#58a2f2",
  loss: "#f58a4b",
  sparsity: "#36bd91",
  macs: "#7c8b99",
  int8: "#ab86f0",
  rate: "#f074a6",
  original: "#7c8b99",
  text: "#dfe4e8",
  label: "#9fa9b2",
  grid: "#29313a",
  surface: "#181d23",
  series: ["#58a2f2", "#36bd91", "#ab86f0", "#f074a6", "#e0b52f", "#41c0d4", "#f58a4b"],
};

export type Palette = typeof light;

export function usePalette(): Palette {
  const scheme = useComputedColorScheme("light", { getInitialValueInEffect: false });
  return scheme === "dark" ? dark : light;
}
