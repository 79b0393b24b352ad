import { Divider, NavLink } from "@mantine/core";
import { useHotkeys } from "@mantine/hooks";
import { CircleDashed } from "lucide-react";
import { Fragment } from "react";
import { Link, useLocation } from "wouter";
import { isActive, useJobs } from "../jobs/useJobs";
import { useScreenUrl } from "../project/ScreenLink";
import { SCREEN_BY_JOB_KIND, SCREEN_NAMES } from "../project/screenNames";
import { SCREENS } from "./screenComponents";

export function Navigation({
  projectId,
  currentScreen,
}: {
  projectId: string;
  currentScreen: string;
}) {
  const getScreenUrl = useScreenUrl();
  const [, navigate] = useLocation();
  useHotkeys(
    SCREEN_NAMES.map((name, index) => [`${index + 1}`, () => navigate(getScreenUrl(name))]),
  );
  // The busy indicator is static: an animation would use CPU time during benchmarks.
  const busyScreens = useJobs()
    .data?.filter((job) => job.project_id === projectId && isActive(job))
    .map((job) => SCREEN_BY_JOB_KIND[job.kind]);
  return SCREEN_NAMES.map((name) => {
    const { title, icon: Icon, Component } = SCREENS[name];
    return (
      <Fragment key={name}>
        {(name === "model" || name === "benchmarks") && <Divider my="xs" />}
        <NavLink
          component={Link}
          href={getScreenUrl(name)}
          label={title}
          aria-current={name === currentScreen ? "page" : undefined}
          leftSection={<Icon size={17} />}
          rightSection={busyScreens?.includes(name) && <CircleDashed size={13} aria-hidden />}
          onPointerEnter={Component.preload}
          bdrs="md"
          fw={500}
        />
      </Fragment>
    );
  });
}
