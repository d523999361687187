// CommonJS, because only `require` looks in NODE_PATH, where scripts/check-page.sh keeps these.
const css = require("@eslint/css").default;
const { configs } = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { files: ["**/*.js", "*.cjs"], ...configs.recommended },
  { files: ["assets/*.js"], languageOptions: { globals: globals.browser } },
  {
    files: ["assets/*.css"],
    language: "css/css",
    plugins: { css },
    rules: {
      ...css.configs.recommended.rules,
      // A browser that lacks one of the two properties loses nothing by it.
      "css/use-baseline": ["error", { available: 2025, allowProperties: ["resize", "text-size-adjust"] }],
      // The variables are declared in page.css, and used in every sheet.
      "css/no-invalid-properties": ["error", { allowUnknownVariables: true }],
    },
  },
];
