burnish_library(images PUBLIC burnish_io)
if(TARGET burnish_codecs)
  add_dependencies(burnish_images burnish_codecs)
endif()
