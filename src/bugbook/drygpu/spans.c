/* What each byte of an allocation holds, as a sorted list of spans that covers it. */
#include "dry.h"

/* The span that holds `offset`. */
static size_t index_of(const Spans *spans, size_t offset) {
  size_t low = 0, high = spans->count - 1;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (spans->at[middle].end <= offset) low = middle + 1;
    else high = middle;
  }
  return low;
}

static size_t start_of(const Spans *spans, size_t i) { return i ? spans->at[i - 1].end : 0; }

static void append(Spans *spans, size_t end, Content content) {
  if (!spans->count || spans->at[spans->count - 1].content != content) spans->count++;
  spans->at[spans->count - 1] = (Span){end, content};
}

void paint(Spans *spans, size_t start, size_t end, Content content) {
  if (spans->count) {
    Span *first = &spans->at[index_of(spans, start)];
    if (first->content == content && end <= first->end) return;
  }
  Spans painted = {malloc((spans->count + 2) * sizeof(Span)), 0};
  for (size_t i = 0; i < spans->count && start_of(spans, i) < start; i++)
    append(&painted, spans->at[i].end < start ? spans->at[i].end : start, spans->at[i].content);
  append(&painted, end, content);
  for (size_t i = 0; i < spans->count; i++)
    if (spans->at[i].end > end) append(&painted, spans->at[i].end, spans->at[i].content);
  free(spans->at);
  *spans = painted;
}

Content worst(const Spans *spans, size_t start, size_t end) {
  Content content = UNTOUCHED;
  for (size_t i = index_of(spans, start); i < spans->count && start_of(spans, i) < end; i++)
    if (spans->at[i].content > content) content = spans->at[i].content;
  return content;
}

size_t bytes_kept(const Spans *spans, size_t start, size_t end) {
  size_t bytes = 0;
  for (size_t i = index_of(spans, start); i < spans->count && start_of(spans, i) < end; i++) {
    size_t low = start_of(spans, i), high = spans->at[i].end;
    if (spans->at[i].content != UNTOUCHED && spans->at[i].content != UNKNOWN)
      bytes += (high < end ? high : end) - (low > start ? low : start);
  }
  return bytes;
}
