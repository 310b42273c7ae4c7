#pragma once

#include "module.hpp"

namespace warploom::python {

/// Shows a struct as "Name(field=value, ...)", from its properties.
inline nb::str describe_fields(nb::handle self) {
  nb::list fields;
  for (const nb::handle name : self.type().attr("__dict__")) {
    if (nb::str(name).c_str()[0] != '_') fields.append(nb::str("{}={!r}").format(name, self.attr(name)));
  }
  return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(fields));
}

}  // namespace warploom::python
