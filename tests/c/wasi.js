// Runs a WebAssembly program under node, with the files of the current folder in its reach.
const { WASI } = require("wasi");
const file = process.argv[2];
const wasi = new WASI({ version: "preview1", args: [file], preopens: { ".": "." }, returnOnExit: false });
WebAssembly.instantiate(require("fs").readFileSync(file), { wasi_snapshot_preview1: wasi.wasiImport })
  .then(({ instance }) => wasi.start(instance));
