// Runs before the codec, with the frame in the global `frame`. Its value is the function that calls
// the codec and answers in JSON. It declares no global, so a codec may declare any name.
(function (frame, stringify) {
  delete globalThis.frame;
  const quiet = () => {};
  globalThis.console = { log: quiet, info: quiet, warn: quiet, error: quiet, debug: quiet };
  globalThis.module = { exports: (globalThis.exports = {}) };
  globalThis.global = globalThis.self = globalThis;
  globalThis.performance = { now: () => 0 };
  globalThis.require = (name) => {
    if (name === "buffer") return { Buffer: frame.Buffer() };
    throw new Error(`there is no module ${name}: a codec must be one file`);
  };
  let seed = 1;
  Math.random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;

  // `typeof` also sees what was declared with const or let, which globalThis does not hold.
  function entryPoint() {
    const holders = [
      typeof decodeUplink === "function" && { decodeUplink },
      typeof driver === "object" && driver,
      globalThis.module?.exports,
      globalThis.module?.exports?.driver,
      globalThis.exports,
      globalThis.exports?.driver,
      typeof Decoder === "function" && { Decoder },
      typeof Decode === "function" && { Decode },
    ];
    const holderOf = (name) => holders.find((each) => typeof each?.[name] === "function");
    const { bytes, fPort, variables } = frame;
    let holder;
    if ((holder = holderOf("decodeUplink"))) {
      const recvTime = new frame.Date(frame.time);
      return () => holder.decodeUplink({ bytes, fPort, recvTime, variables });
    }
    if ((holder = holderOf("Decoder"))) return () => ({ data: holder.Decoder(bytes, fPort) });
    if ((holder = holderOf("Decode"))) {
      return () => ({ data: holder.Decode(fPort, bytes, variables) });
    }
  }

  function plain(_, value) {
    if (typeof value === "bigint") {
      return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
    }
    if (typeof value === "string") return value.toWellFormed();
    return ArrayBuffer.isView(value) ? Array.from(value) : value;
  }

  const texts = (list) =>
    [list || []].flat().map((each) => each?.message ?? each).map((each) =>
      typeof each === "object" ? stringify(each, plain) : String(each));

  frame.Date = Date;
  return function (decode) {
    try {
      const call = entryPoint();
      if (!call) return stringify({ errors: ["there is no entry point"] });
      if (!decode) return "{}";
      const result = call() ?? {};
      if (typeof result !== "object") return stringify({ errors: texts(String(result)) }, plain);
      const { errors, warnings, ...rest } = Array.isArray(result) ? { data: result } : result;
      // Some return their values without the envelope.
      const data = "data" in rest || !Object.keys(rest).length ? rest.data : rest;
      return stringify({ data, errors: texts(errors), warnings: texts(warnings) }, plain);
    } catch (error) {
      // With no memory left the engine may not even manage an error, and throws null.
      if (error === null || error instanceof InternalError) throw error;
      return stringify({ thrown: `${error}\n${error?.stack ?? ""}` }, plain);
    }
  };
})(frame, JSON.stringify);
