/* Stands in for zig.exe under Wine, which lacks calls that Zig's cache makes. It runs the same Zig
 * for Linux, through the script SCRIPT, and passes on its output and exit status. */
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

static void pass_on(const char* stem, const char* suffix, FILE* stream) {
  char path[1024];
  snprintf(path, sizeof path, "Z:%s%s", stem, suffix);
  FILE* const file = fopen(path, "rb");
  if (!file) return;
  _setmode(_fileno(stream), _O_BINARY);
  for (int byte; (byte = getc(file)) != EOF;) putc(byte, stream);
  fclose(file);
  remove(path);
}

int main(int argc, char** argv) {
  typedef LONG(WINAPI * Spawn)(char* const words[], int wait);
  const Spawn spawn = (Spawn)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
  char stem[1000];
  snprintf(stem, sizeof stem, "%s/zig-%lu", OUTPUT_FOLDER, GetCurrentProcessId());
  char** const words = calloc(argc + 2, sizeof *words);
  if (!spawn || !words) return 127;
  words[0] = SCRIPT;
  words[1] = stem;
  for (int i = 1; i < argc; ++i) words[i + 1] = argv[i];
  const int status = spawn(words, 1);
  pass_on(stem, ".out", stdout);
  pass_on(stem, ".err", stderr);
  return status;
}
