// A codec in the form that vendors publish.
function decodeUplink(input) {
  const bytes = Buffer.from(input.bytes);
  if (input.fPort === 1) {
    const temperature = bytes.readInt16BE(0) / 10 + Number(input.variables.calibration || 0);
    const battery = { value: (200 + bytes.readUInt8(2)) / 100, unit: "V" };
    return { data: { air: { temperature }, battery } };
  }
  if (input.fPort === 2) {
    return {
      data: {
        latitude: bytes.readInt32BE(0) / 1e7,
        longitude: bytes.readInt32BE(4) / 1e7,
        fixed_at: new Date(input.recvTime - bytes.readUInt8(8) * 60000),
      },
    };
  }
  return { errors: ["unknown port " + input.fPort] };
}
