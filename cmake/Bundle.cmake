# Runs at install time, and finds the libraries that `program` and `modules` need. It installs their licences and, with
# `copies`, the libraries themselves in lib/burnish. Those that every Linux has stay the system's, as do those that
# match `left_out`.

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES "${program}" MODULES ${modules} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+|z)\\.so" ${left_out})
set(licence_folder "${CMAKE_INSTALL_PREFIX}/share/doc/burnish/licences")

foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH "${library}" file)
  if(copies)
    file(INSTALL "${file}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/burnish" RENAME "${name}")
  endif()
  cmake_path(GET file FILENAME file_name)
  execute_process(COMMAND dpkg-query --search "*/${file_name}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(package AND EXISTS "/usr/share/doc/${package}/copyright")
    file(REAL_PATH "/usr/share/doc/${package}/copyright" licence)
    file(INSTALL "${licence}" DESTINATION "${licence_folder}" RENAME "${name}.txt")
  else()
    message(WARNING "The licence of ${name} was not found; add it before you pass this package on")
  endif()
endforeach()

execute_process(COMMAND "${source_folder}/scripts/arrow" --folder OUTPUT_VARIABLE arrow OUTPUT_STRIP_TRAILING_WHITESPACE)
file(GLOB arrow_licences "${arrow}/pyarrow-*.dist-info/licenses/*")
if(arrow_licences)
  file(INSTALL ${arrow_licences} DESTINATION "${licence_folder}/arrow")
endif()
