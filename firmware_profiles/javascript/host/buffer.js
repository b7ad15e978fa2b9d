// The part of Node's Buffer and TextDecoder that decoders use. It is built on first use, and can be
// replaced, as many codecs declare a Buffer of their own.
(function (frame) {
  const latin1 = (bytes) => Array.from(bytes, (byte) => String.fromCharCode(byte)).join("");
  const codes = (text) => Array.from(text, (char) => char.charCodeAt(0));
  const hex = (bytes, mark) =>
    Array.from(bytes, (byte) => mark + byte.toString(16).padStart(2, "0")).join("");
  const BEYOND_ASCII =
    /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g;
  const utf8 = (bytes) =>
    latin1(bytes).replace(BEYOND_ASCII, (char) => {
      try {
        return decodeURIComponent(hex(codes(char), "%"));
      } catch {
        return "\ufffd";
      }
    });
  const ENCODINGS = {
    hex: [
      (bytes) => hex(bytes, ""),
      (text) => (text.match(/[0-9a-f]{2}/giy) ?? []).map((pair) => parseInt(pair, 16)),
    ],
    base64: [(bytes) => btoa(latin1(bytes)), (text) => codes(atob(text))],
    ascii: [(bytes) => latin1(bytes.map((byte) => byte & 127)), codes],
    latin1: [latin1, codes],
    binary: [latin1, codes],
    utf8: [utf8, (text) => codes(unescape(encodeURIComponent(text)))],
  };

  function encoding(name = "utf8") {
    const found = ENCODINGS[name.toLowerCase().replace("-", "")];
    if (!found) throw new TypeError(`unknown encoding ${name}`);
    return found;
  }

  function makeBuffer() {
    class Buffer extends Uint8Array {
      static from(source, ...rest) {
        if (typeof source === "string") return new Buffer(encoding(rest[0])[1](source));
        if (typeof source !== "object") throw new TypeError("Buffer.from needs bytes or text");
        return new Buffer(source, ...rest);
      }
      static alloc(size, fill = 0) {
        return new Buffer(size).fill(fill);
      }
      static allocUnsafe(size) {
        return new Buffer(size);
      }
      static concat(parts) {
        return new Buffer(parts.flatMap((part) => [...part]));
      }
      static isBuffer(value) {
        return value instanceof Buffer;
      }
      slice(start, end) {
        return this.subarray(start, end);
      }
      copy(target, at = 0, start = 0, end = this.length) {
        const part = this.subarray(start, Math.min(end, start + target.length - at));
        target.set(part, at);
        return part.length;
      }
      equals(other) {
        return this.join() === other.join();
      }
      toString(name, start, end) {
        return encoding(name)[0](this.subarray(start, end));
      }
    }

    const methods = Buffer.prototype;
    const view = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    function define(name, type, little) {
      const read = function (at = 0) {
        return view(this)["get" + type](at, little);
      };
      const write = function (value, at = 0) {
        view(this)["set" + type](at, value, little);
        return at + /\d+/.exec(type)[0] / 8;
      };
      for (const each of [name, name.replace("UI", "Ui")]) {
        methods["read" + each] = read;
        methods["write" + each] = write;
      }
    }
    define("UInt8", "Uint8");
    define("Int8", "Int8");
    const types = {
      UInt16: "Uint16", Int16: "Int16", UInt32: "Uint32", Int32: "Int32",
      BigUInt64: "BigUint64", BigInt64: "BigInt64", Float: "Float32", Double: "Float64",
    };
    for (const [order, little] of [["LE", true], ["BE", false]]) {
      for (const name in types) define(name + order, types[name], little);
      const unsigned = function (at, size) {
        let value = 0;
        for (let n = 0; n < size; n++) {
          value = value * 256 + this.readUInt8(at + (little ? size - 1 - n : n));
        }
        return value;
      };
      methods["readUInt" + order] = methods["readUint" + order] = unsigned;
      methods["readInt" + order] = function (at, size) {
        const value = unsigned.call(this, at, size);
        return value < 256 ** size / 2 ? value : value - 256 ** size;
      };
    }
    return Buffer;
  }

  let made;
  frame.Buffer = () => (made ??= makeBuffer());
  Object.defineProperty(globalThis, "Buffer", {
    configurable: true,
    get: frame.Buffer,
    set: (value) => Object.defineProperty(globalThis, "Buffer", { value, writable: true }),
  });
  globalThis.TextDecoder = function (name) {
    this.decode = (bytes) => encoding(name)[0](new Uint8Array(bytes));
  };
})(frame);
