# Writes ${stem}.def: of what the objects listed in ${stem}.objects define, the names that match a line of ${regexes}.
# CMake's lister is the one behind WINDOWS_EXPORT_ALL_SYMBOLS, which would pass a DLL's limit of 65,535 names.
execute_process(COMMAND ${CMAKE_COMMAND} -E __create_def ${stem}.all ${stem}.objects COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS ${stem}.all names REGEX "warploom|wl_")
list(TRANSFORM names STRIP)
file(STRINGS ${regexes} patterns)
foreach(pattern IN LISTS patterns)
  set(matching ${names})
  list(FILTER matching INCLUDE REGEX "${pattern}")
  list(APPEND exported ${matching})
endforeach()
list(REMOVE_DUPLICATES exported)
list(JOIN exported "\n" text)
file(WRITE ${stem}.def "EXPORTS\n${text}\n")
