// The build puts the module's bytes inside the script. A browser stores only the
// script, so a separate file could go missing or be of another version.
declare module "baostream.wasm" {
  const bytes: Uint8Array<ArrayBuffer>;
  export default bytes;
}

// The same for the script of a page's verifying thread, so that a site has nothing more to host.
declare module "baostream-thread.txt" {
  const script: string;
  export default script;
}
