import {
  Badge,
  type CSSVariablesResolver,
  createTheme,
  Modal,
  Notification,
  Select,
  Skeleton,
  Table,
  Tooltip,
} from "@mantine/core";

const fontFamily = '"Inter Variable", system-ui, sans-serif';

export const theme = createTheme({
  fontFamily,
  primaryColor: "leaf",
  primaryShade: 8,
  defaultRadius: "md",
  cursorType: "pointer",
  respectReducedMotion: true,
  headings: {
    fontFamily,
    fontWeight: "620",
    sizes: { h1: { fontSize: "1.4rem" }, h2: { fontSize: "0.95rem" }, h3: { fontSize: "0.85rem" } },
  },
  fontSizes: { xs: "0.75rem", sm: "0.84rem", md: "0.92rem" },
  colors: {
    // biome-ignore format: one ramp
    leaf: ["#e9f8f2", "#d0f0e3", "#a6e3cc", "#76d4b2", "#4cc39b", "#2aae84", "#169a72", "#0f8965", "#0b7a5b", "#075c45"],
    // biome-ignore format: one ramp
    dark: ["#dfe4e8", "#bfc7ce", "#9fa9b2", "#77828c", "#343c44", "#29313a", "#20272e", "#181d23", "#11151a", "#0c0f13"],
  },
  components: {
    Badge: Badge.extend({ defaultProps: { variant: "light", tt: "none", fw: 550, radius: "sm" } }),
    Modal: Modal.extend({
      styles: { title: { fontWeight: 620 } },
      defaultProps: { closeButtonProps: { "aria-label": "Close" } },
    }),
    Notification: Notification.extend({
      defaultProps: { closeButtonProps: { "aria-label": "Dismiss" } },
      styles: { description: { color: "var(--mantine-color-text)" } },
    }),

    Select: Select.extend({
      defaultProps: { allowDeselect: false },
      styles: { option: { overflowWrap: "anywhere" } },
    }),
    // The pulse animation would take CPU time from loading, and from jobs that measure latency.
    Skeleton: Skeleton.extend({ defaultProps: { animate: false } }),
    Table: Table.extend({
      styles: {
        thead: { color: "var(--mantine-color-dimmed)", fontSize: "var(--mantine-font-size-xs)" },
        th: { fontWeight: 550 },
      },
    }),
    Tooltip: Tooltip.extend({
      defaultProps: {
        multiline: true,
        maw: 320,
        events: { hover: true, focus: true, touch: true },
      },
    }),
  },
});

/** Override Mantine's greys and light variants, which miss the WCAG AA contrast for small text. */
export const resolveCssVariables: CSSVariablesResolver = () => ({
  variables: {},
  light: {
    "--canvas": "#f5f7f8",
    "--mantine-color-text": "#1a2127",
    "--mantine-color-dimmed": "#59646e",
    "--mantine-color-placeholder": "#69747e",
    "--mantine-color-error": "#c22626",
    "--mantine-color-anchor": "#0b7a5b",
    "--mantine-color-default-border": "#dde2e6",
    "--mantine-color-leaf-light": "#dcf4ea",
    "--mantine-color-gray-light": "#e9edf0",
    "--mantine-color-red-filled": "#c92a2a",
    "--mantine-color-red-light-color": "#a51d1d",
    "--mantine-color-yellow-light-color": "#754c00",
    "--mantine-color-orange-light-color": "#9a3407",
  },
  dark: {
    "--canvas": "#11151a",
    "--mantine-color-error": "#ff8787",
    "--mantine-color-leaf-light": "#16382f",
    "--mantine-color-leaf-light-color": "#8fe0c2",
    "--mantine-color-red-light": "#3f2226",
    "--mantine-color-red-light-color": "#ffb3b3",
    "--mantine-color-yellow-light": "#3a3119",
    "--mantine-color-yellow-light-color": "#ffdf80",
    "--mantine-color-gray-light": "#29313a",
    "--mantine-color-gray-light-hover": "#343c44",
  },
});
