// The theme and the charts' period, which a browser remembers.

export const THEMES = ["system", "light", "dark"];
export const PERIODS = { "5m": 300, "1h": 3600, "24h": 86400, "7d": 604800 };

function remembered(key, choices, usual) {
  return (chosen) => {
    if (chosen) localStorage.setItem(key, chosen);
    const stored = localStorage.getItem(key);
    return choices.includes(stored) ? stored : usual;
  };
}

/** Each returns the preference, after changing it if it is given a value. */
export const theme = remembered("crank.theme", THEMES, "system");
export const period = remembered("crank.period", Object.keys(PERIODS), "1h");

export function useTheme(chosen) {
  document.documentElement.dataset.theme = theme(chosen);
}
