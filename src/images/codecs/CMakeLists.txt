# Without these libraries the module is left out, and only images are refused.
pkg_check_modules(CODECS IMPORTED_TARGET GLOBAL libexif libjpeg libpng libwebp libwebpdemux zlib)
if(CODECS_FOUND)
  burnish_module(codecs burnish_core PkgConfig::CODECS)
else()
  message(NOTICE "libjpeg, libpng, libwebp or libexif was not found, so this build will not read images; "
                 "scripts/install installs them")
endif()
