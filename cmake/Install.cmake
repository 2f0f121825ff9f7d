# What is installed, in four components:
#   Unspecified  the program, its modules and its shell completion
#   development  the headers, the static libraries and the package for find_package(burnish)
#   bundled      the libraries that a machine without Burnish's build packages lacks; only for archives and wheels
#   licences     those of every library that is needed, for a wheel into which auditwheel will copy them

include(CMakePackageConfigHelpers)

get_property(modules GLOBAL PROPERTY BURNISH_MODULES)
add_dependencies(burnish ${modules})
install(TARGETS burnish RUNTIME DESTINATION bin)
install(TARGETS ${modules} LIBRARY DESTINATION lib) # The program looks for them in ../lib.
install(FILES LICENSE DESTINATION share/doc/burnish)
# CMake pads a run path that it will change on installing with empty entries, which mean the working folder.
set_target_properties(burnish ${modules} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
set_property(TARGET burnish APPEND PROPERTY INSTALL_RPATH $ORIGIN/../lib/burnish)

function(burnish_install_completion shell folder name)
  set(script ${PROJECT_BINARY_DIR}/completion.${shell})
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:burnish>\" completion ${shell} OUTPUT_FILE \"${script}\"
                                COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${script} DESTINATION share/${folder} RENAME ${name})
endfunction()
burnish_install_completion(bash bash-completion/completions burnish)
burnish_install_completion(zsh zsh/site-functions _burnish)
burnish_install_completion(fish fish/vendor_completions.d burnish.fish)

# Appends `target`, and each of our libraries that it needs, to the list `libraries`.
function(burnish_collect_libraries target)
  if(target IN_LIST libraries)
    return()
  endif()
  list(APPEND libraries ${target})
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "burnish_[a-z_0-9]+" links "${links}")
  foreach(link IN LISTS links)
    burnish_collect_libraries(${link})
  endforeach()
  set(libraries ${libraries} PARENT_SCOPE)
endfunction()

set(libraries "")
burnish_collect_libraries(burnish_commands)
set_property(TARGET burnish_core PROPERTY INTERFACE_INCLUDE_DIRECTORIES
             "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src;${PROJECT_SOURCE_DIR}/include>" $<INSTALL_INTERFACE:include>)
set_property(TARGET burnish_commands PROPERTY EXPORT_NAME burnish)
target_compile_features(burnish_commands INTERFACE cxx_std_20)
write_basic_package_version_file(burnish-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS ${libraries} EXPORT burnish-targets ARCHIVE DESTINATION lib/burnish COMPONENT development)
install(EXPORT burnish-targets NAMESPACE burnish:: DESTINATION lib/cmake/burnish COMPONENT development)
install(FILES cmake/burnish-config.cmake ${PROJECT_BINARY_DIR}/burnish-config-version.cmake
        DESTINATION lib/cmake/burnish COMPONENT development)
install(DIRECTORY include/burnish DESTINATION include COMPONENT development)

# burnish_bundle(<component> <copies> <pattern of libraries to leave out> <module>...) is as Bundle.cmake says.
function(burnish_bundle component copies left_out)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE files)
  install(CODE "set(program \"$<TARGET_FILE:burnish>\")
                set(modules \"${files}\")
                set(copies ${copies})
                set(left_out \"${left_out}\")
                set(source_folder \"${PROJECT_SOURCE_DIR}\")
                include(\"${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake\")" COMPONENT ${component} EXCLUDE_FROM_ALL)
endfunction()

if(TARGET burnish_cpu)
  set(bundling_modules burnish_cpu burnish_server)
  if(TARGET burnish_codecs)
    list(APPEND bundling_modules burnish_codecs)
  endif()
  foreach(module IN LISTS bundling_modules)
    # Unlike a RUNPATH, an RPATH also serves what the bundled libraries need in their turn.
    set_property(TARGET ${module} APPEND PROPERTY INSTALL_RPATH $ORIGIN/burnish)
    target_link_options(${module} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  burnish_bundle(bundled ON "^lib(crypto|ssl|lzma|zstd|pcre2-8)[.]so" ${bundling_modules})
  burnish_bundle(licences OFF "" ${bundling_modules} burnish_http)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
string(TOLOWER "burnish-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" CPACK_PACKAGE_FILE_NAME)
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};Burnish;ALL;/" "${PROJECT_BINARY_DIR};Burnish;bundled;/")
set(CPACK_MONOLITHIC_INSTALL ON)
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
