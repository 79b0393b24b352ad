import {
  Boxes,
  CalendarRange,
  ChartNoAxesColumn,
  Database,
  Gauge,
  ShieldCheck,
  SlidersHorizontal,
  Trophy,
  Zap,
} from "lucide-react";
import type { ComponentType } from "react";
import type { ScreenName } from "../project/screenNames";
import { createLazyComponent } from "../ui/lazyComponent";

function defineScreen(
  title: string,
  icon: typeof Zap,
  load: () => Promise<{ default: ComponentType }>,
) {
  return { title, icon, Component: createLazyComponent(load) };
}

/** The title, icon and lazily loaded component of each project screen. */
export const SCREENS = {
  optimize: defineScreen("Optimize", Zap, () => import("../optimize/OptimizeScreen")),
  model: defineScreen("Model", Boxes, () => import("../model/ModelScreen")),
  data: defineScreen("Data", Database, () => import("../data/DataScreen")),
  profiles: defineScreen("Profiles", ChartNoAxesColumn, () => import("../profiles/ProfilesScreen")),
  plan: defineScreen("Plan", SlidersHorizontal, () => import("../plan/PlanScreen")),
  results: defineScreen("Results", Trophy, () => import("../results/ResultsScreen")),
  recipe: defineScreen("Recipe", CalendarRange, () => import("../recipe/RecipeScreen")),
  benchmarks: defineScreen("Benchmarks", Gauge, () => import("../benchmarks/BenchmarksScreen")),
  checks: defineScreen("Checks", ShieldCheck, () => import("../checks/ChecksScreen")),
} satisfies Record<ScreenName, unknown>;
