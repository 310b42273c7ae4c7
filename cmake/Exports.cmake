# The shared library exports its public interface and little else:
#   - what stands directly in a namespace that a public header opens, with its classes' members and type information;
#   - the C interface;
#   - the internal namespaces, classes and functions below, which only our own Python module, command and tests may use.
#     If one of those fails to link or to load for want of a name, add it here.
# Linkers match mangled names, so this turns those rules into patterns for each of them.
set(WARPLOOM_PRIVATE_EXPORTS
  api host io lang runtime ops::optim
  backends::cpu::discover backends::cpu::make_simulator ir::to_string print::cuda_source
  ops::call_convolution ops::call_gemm ops::common_device ops::comparand ops::contiguous ops::index_dtype ops::map_all
  ops::needs_comparand ops::quant::from_plain ops::quant::to_plain ops::require_arithmetic ops::require_writable
  ops::search::read_ids ops::search::require_distinct ops::search::require_vectors)
set(WARPLOOM_C_PREFIXES wl_ warploom_)

# Sets `namespaces`, with names such as warploom::kernel.
function(warploom_find_public_namespaces)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
  foreach(header IN LISTS headers)
    file(STRINGS ${header} lines REGEX "^(inline )?namespace [a-z0-9_:]+ {")
    list(TRANSFORM lines REPLACE "^(inline )?namespace (warploom::)?([a-z0-9_:]+) .*" "warploom::\\3")
    list(APPEND found ${lines})
  endforeach()
  list(REMOVE_DUPLICATES found)
  # Public headers open these only to name a class that they point to.
  list(FILTER found EXCLUDE REGEX "::(warploom|lang|ops|runtime)$")
  set(namespaces warploom ${found} PARENT_SCOPE)
endfunction()

# Sets `mangled`: 8warploom6kernel for warploom::kernel, as GCC and Clang have it.
function(warploom_mangle name)
  string(REPLACE :: ";" parts ${name})
  foreach(part IN LISTS parts)
    string(LENGTH ${part} length)
    string(APPEND joined ${length}${part})
  endforeach()
  set(mangled ${joined} PARENT_SCOPE)
endfunction()

# Sets `globs`. The linker tries each on every symbol, so they are kept few.
function(warploom_export_globs)
  set(starts _ZN _ZN[KRO] _ZNK[RO] _ZT[VIS]N)  # members, qualified members, and type information
  list(TRANSFORM WARPLOOM_PRIVATE_EXPORTS PREPEND warploom:: OUTPUT_VARIABLE private)
  foreach(name IN LISTS namespaces private)
    warploom_mangle(${name})
    set(endings *)
    if("${namespaces}" MATCHES "${name}::")
      # Some of the namespaces inside this one are internal. They have short names, which another name follows, where a
      # function's is followed by its end, a tag or template arguments.
      set(endings [a-z]* [1-9][A-Z0-9]*)  # operators; classes and long names
      foreach(length RANGE 1 9)
        string(REPEAT ? ${length} letters)
        list(APPEND found _ZN${mangled}${length}${letters}[EBI]*)
      endforeach()
    endif()
    foreach(ending IN LISTS endings)
      list(TRANSFORM starts APPEND ${mangled}${ending} OUTPUT_VARIABLE patterns)
      list(APPEND found ${patterns})
    endforeach()
  endforeach()
  list(TRANSFORM WARPLOOM_C_PREFIXES APPEND * OUTPUT_VARIABLE c_names)
  set(globs ${found} ${c_names} PARENT_SCOPE)
endfunction()

# Sets `regexes`, for MSVC's names, which run outwards: ?member@Class@kernel@warploom@@.
function(warploom_export_regexes)
  list(TRANSFORM WARPLOOM_PRIVATE_EXPORTS PREPEND warploom:: OUTPUT_VARIABLE private)
  foreach(name IN LISTS namespaces private)
    string(REPLACE :: ";" parts ${name})
    list(REVERSE parts)
    list(JOIN parts @ scope)
    if(name IN_LIST namespaces)
      list(APPEND found "^[?]([?]_?.|[^@?]+@)([A-Z][^@]*@)*${scope}@@")
    else()
      list(APPEND found "^[?]([?]_?.)?([^@?]+@)*${scope}@@")
    endif()
  endforeach()
  list(TRANSFORM WARPLOOM_C_PREFIXES PREPEND ^ OUTPUT_VARIABLE c_names)
  set(regexes ${found} ${c_names} PARENT_SCOPE)
endfunction()

function(warploom_limit_exports target)
  warploom_find_public_namespaces()
  set(file ${CMAKE_CURRENT_BINARY_DIR}/exports.txt)
  if(MSVC)
    # Its linker takes no patterns, so the names are picked from the objects just before it runs.
    warploom_export_regexes()
    list(JOIN regexes "\n" text)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/exports-$<CONFIG>)
    file(GENERATE OUTPUT ${stem}.objects CONTENT "$<JOIN:$<TARGET_OBJECTS:${target}>,\n>\n")
    add_custom_command(TARGET ${target} PRE_LINK VERBATIM COMMAND ${CMAKE_COMMAND} -Dregexes=${file} -Dstem=${stem}
                       -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/WriteDefFile.cmake)
    target_link_options(${target} PRIVATE /DEF:${stem}.def)
  elseif(APPLE)
    warploom_export_globs()
    list(TRANSFORM globs PREPEND _)
    list(JOIN globs "\n" text)
    target_link_options(${target} PRIVATE LINKER:-exported_symbols_list,${file})
  else()
    warploom_export_globs()
    list(JOIN globs ";\n" text)
    set(text "{\nglobal:\n${text};\nlocal: *;\n};")
    target_link_options(${target} PRIVATE LINKER:--version-script=${file})
  endif()
  file(CONFIGURE OUTPUT ${file} CONTENT "@text@\n" @ONLY)
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${file})
endfunction()
