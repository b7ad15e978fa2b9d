// A clock that stands at the receive time, in UTC whatever the gateway's own zone is.
(function (now, Native) {
  const dates = Native.prototype;
  for (const part of ["FullYear", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
    dates["get" + part] = dates["getUTC" + part];
    dates["set" + part] = dates["setUTC" + part];
  }
  const spelling = (spell) =>
    function () {
      return isNaN(this) ? "Invalid Date" : spell(this, ...this.toUTCString().split(/,? /));
    };
  const two = (number) => String(number).padStart(2, "0");
  Object.assign(dates, {
    getDay: dates.getUTCDay,
    getYear() {
      return this.getUTCFullYear() - 1900;
    },
    getTimezoneOffset: () => 0,
    toDateString: spelling((_, weekday, day, month, year) => `${weekday} ${month} ${day} ${year}`),
    toTimeString: spelling((...parts) => `${parts[5]} GMT+0000`),
    toString: spelling((at) => `${at.toDateString()} ${at.toTimeString()}`),
    toLocaleDateString: spelling((at) =>
      [at.getMonth() + 1, at.getDate(), at.getFullYear()].join("/")),
    toLocaleTimeString: spelling((at) => {
      const hours = at.getHours();
      const half = hours < 12 ? "AM" : "PM";
      return `${hours % 12 || 12}:${two(at.getMinutes())}:${two(at.getSeconds())} ${half}`;
    }),
    toLocaleString: spelling((at) => `${at.toLocaleDateString()}, ${at.toLocaleTimeString()}`),
  });

  function parse(given) {
    const text = String(given).trim();
    const hasZone = /\dZ$|\b(Z|GMT|UTC?|[ECMP][SD]T)\b|:[\d.]+ ?[+-]\d/i.test(text);
    if (hasZone || /^\d{4}(-\d\d){0,2}$/.test(text)) return Native.parse(text);
    return Native.parse(text + (/\dT\d/.test(text) ? "Z" : " UTC"));
  }

  function Date(...parts) {
    if (!new.target) return new Native(now).toString();
    let time = parts.length > 1 ? Native.UTC(...parts) : parts.length ? parts[0] : now;
    if (typeof time === "string") time = parse(time);
    return Reflect.construct(Native, [time], new.target);
  }
  dates.constructor = Date;
  Object.assign(Date, { prototype: dates, now: () => now, parse, UTC: Native.UTC });
  globalThis.Date = Date;
})(frame.time, Date);
