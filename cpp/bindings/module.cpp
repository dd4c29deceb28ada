// binweights._core. The files in this folder only translate; the work is done in cpp/core.
#include "translate.hpp"

PYBIND11_MODULE(_core, module) {
  using binweights::bindings::Topic;
  for (const Topic* topic = Topic::first; topic != nullptr; topic = topic->next) {
    topic->define(module);
  }
}
