burnish_library(report PUBLIC burnish_io)
burnish_optimise_lightly(burnish_report)
burnish_embed(burnish_report ${CMAKE_CURRENT_SOURCE_DIR}/style.css report_style.inc)
burnish_embed(burnish_report ${CMAKE_CURRENT_SOURCE_DIR}/wandb_relay.py wandb_relay.inc)
